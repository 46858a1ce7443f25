#include "cpu.hpp"

#include <algorithm>

#include "ckt/cpu/support.hpp"
#include "cpu_work.hpp"
#include "lengths.hpp"

namespace ckt::attention_detail {
namespace {

struct CpuLaunch {
  const Request& request;
  int32_t splits;
};

// Multiply-adds in a cycle, with the softmax's share counted.
double rate_of(std::string_view isa) {
  if (isa == "amx_bf16") return 200;
  if (isa == "avx512_bf16") return cpu::has_slow_bf16_pairs() ? 18 : 44;
  return isa == "avx512" ? 27 : (isa == "avx2" ? 14 : 4);
}

// Enough tasks for a large machine, as the result's bits must not depend on this one's threads.
int32_t automatic_splits(const AttentionParams& problem, const Lengths& lengths) {
  constexpr double kTasks = 128;
  const int64_t group = problem.heads / larger(problem.kv_heads, 1);
  const Alike& fewest = lengths.rest.count > 0 ? lengths.rest : lengths.longest;
  const int64_t rows = fewest.band.queries * group;
  if (rows == 0 || rows > kMostSplitRows) return 1;
  const map::Span keys = fewest.band.keys_of(map::Span{0, fewest.band.queries});
  const double most = kTasks / larger<int64_t>(problem.sequences, 1) / problem.kv_heads;
  return larger(smaller((keys.end - keys.begin) / least_split_keys(rows), static_cast<int>(most)),
                1);
}

double cycles_of(const Request& request, const Alike& sequences, double rate) {
  constexpr double kBytesPerCycle = 8, kCyclesOfTask = 500;
  const AttentionParams& problem = request.problem;
  const map::Band& band = sequences.band;
  const auto length = [](map::Span span) { return span.is_empty() ? 0.0 : span.end - span.begin; };
  const double keys = length(band.keys_of(map::Span{0, band.queries}));
  const double mean_keys = (length(band.keys_of(0)) + 2 * length(band.keys_of(band.queries / 2)) +
                            length(band.keys_of(band.queries - 1))) /
                           4;
  const double columns = problem.head_size + problem.v_head_size;
  const double rows = 1.0 * band.queries * problem.heads;
  const double products = rows * mean_keys * columns * (request.backward ? 2.5 : 1);
  const double bytes = (rows + keys * problem.kv_heads) * columns * size_of(problem.q.dtype);
  return sequences.count *
         (products / rate + bytes / kBytesPerCycle + problem.kv_heads * kCyclesOfTask);
}

}  // namespace

// Neither the schedule nor the order of the kernels' times depends on `threads`.
Estimate cpu_estimate(const Candidate& kernel, const Request& request, const Schedule& wanted,
                      int threads) {
  constexpr double kCyclesPerSecond = 3.5e9, kCyclesOfCall = 2000;
  const Lengths lengths(request);
  Schedule schedule = wanted;
  if (wanted.kind == Schedule::Kind::automatic) {
    schedule.splits = request.backward ? 1 : automatic_splits(request.problem, lengths);
    schedule.kind = schedule.splits > 1 ? Schedule::Kind::split_k : Schedule::Kind::data_parallel;
  }
  // An empty problem ranks the sets as others do.
  const double rate = rate_of(kernel.isa);
  const double cycles =
      cycles_of(request, lengths.longest, rate) + cycles_of(request, lengths.rest, rate) + 1 / rate;
  return {(kCyclesOfCall + cycles / larger(threads, 1)) / kCyclesPerSecond, schedule};
}

void run_on_cpu(Device& device, const Candidate& kernel, const Request& request,
                const Schedule& schedule) {
  const CpuLaunch launch = {request,
                            schedule.kind == Schedule::Kind::split_k ? schedule.splits : 1};
  device.launch(*kernel.kernel, {1, &launch, sizeof(launch), nullptr, {}});
}

}  // namespace ckt::attention_detail

void ckt::cpu::run_attention(const AttentionKernel& kernel, const void* launch) {
  using namespace attention_detail;
  const auto& [request, splits] = *static_cast<const CpuLaunch*>(launch);
  const bool was_asked = request.options.schedule.kind != Schedule::Kind::automatic;
  if (request.backward) return differentiate(kernel, *request.backward);
  if (request.cached) return append_and_attend(kernel, *request.cached, splits, was_asked);
  attend(kernel, request.problem, splits, was_asked);
}
