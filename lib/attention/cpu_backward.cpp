// Cuts the backward pass into tasks. One task finds all three gradients of a kv head, in five
// products. If that would leave threads idle, some find dq and others dk and dv, in seven. Both
// ways add the same numbers in the same order.
#include "ckt/cpu/support.hpp"
#include "ckt/cpu/thread_pool.hpp"
#include "ckt/math/scores.hpp"
#include "cpu_work.hpp"

namespace ckt::attention_detail {
namespace {

enum Gradients : int64_t { kOfQueries = 1, kOfKeys = 2 };

void find_statistics(const cpu::AttentionKernel& kernel, const AttentionBackwardParams& gradients,
                     const map::RowStatistics& statistics) {
  constexpr int64_t kRows = 256;
  const AttentionParams& problem = gradients.forward;
  std::vector<Piece> pieces;
  for (int64_t sequence = 0; sequence < count_sequences(problem); ++sequence) {
    const cpu::AttentionTask whole = whole_task(problem, sequence);
    for (int64_t first = 0; first < whole.end_row; first += kRows) {
      const int64_t end = smaller(first + kRows, whole.end_row);
      pieces.push_back(
          {sequence, first, end, whole.keys, 8.0 * (end - first) * problem.v_head_size});
    }
  }
  for_each_task(kernel, problem, pieces, [&](const cpu::AttentionTask& task, const Piece&) {
    if (kernel.find_statistics({task, &gradients, statistics})) {
      kernel.forward({task, {}, &statistics});
    }
  });
}

// A task has `cut` rows or keys, or a whole sequence if that is zero.
template <class Action>
void for_each_piece(const cpu::AttentionKernel& kernel, const AttentionParams& problem,
                    int64_t sequence, int32_t cut, const Action& action) {
  const cpu::AttentionTask whole = whole_task(problem, sequence);
  const int64_t rows = whole.end_row;
  const int32_t keys = whole.keys.end;
  if (cut == 0) {
    if (rows == 0 && keys == 0) return;
    const double work = rows ? work_of(kernel, whole, 0, rows, 5) : 0;
    return action(Piece{sequence, 0, rows, whole.keys, work + 8.0 * keys * problem.head_size,
                        kOfQueries | kOfKeys});
  }
  for (int64_t first = 0; first < rows; first += cut) {
    const int64_t end = smaller(first + cut, rows);
    action(
        Piece{sequence, first, end, whole.keys, work_of(kernel, whole, first, end, 3), kOfQueries});
  }
  for (int32_t first = 0; first < keys; first += cut) {
    const map::Span own = {first, smaller(first + cut, keys)};
    const map::Span queries = whole.sequence.band.queries_of(own).blocks(1);
    const int64_t first_row = int64_t{queries.begin} * whole.heads & -cpu::kBackwardUnit;
    const int64_t end_row =
        smaller(round_up(int64_t{queries.end} * whole.heads, cpu::kBackwardUnit), rows);
    const double work = 2.0 * (end_row - first_row + kernel.packing_rows) *
                        (own.end - own.begin + kernel.packing_rows) *
                        (problem.head_size + problem.v_head_size);
    action(Piece{sequence, first_row, end_row, own, work, kOfKeys});
  }
}

int32_t choose_cut(const cpu::AttentionKernel& kernel, const AttentionParams& problem) {
  const int threads = cpu::thread_count();
  const int64_t unlike =
      problem.is_packed() ? count_sequences(problem) : smaller<int64_t>(problem.sequences, 1);
  const double copies = 1.0 * problem.kv_heads * (problem.is_packed() ? 1 : problem.sequences);
  int32_t best = 0;
  double least_time = Estimate::kNever;
  for (const int32_t cut :
       {0, 4 * cpu::kBackwardUnit, 2 * cpu::kBackwardUnit, cpu::kBackwardUnit}) {
    Load load;
    for (int64_t sequence = 0; sequence < unlike; ++sequence) {
      for_each_piece(kernel, problem, sequence, cut,
                     [&](const Piece& piece) { load.add(piece.work, copies); });
    }
    if (const double time = load.finishing_time(threads); time < least_time) {
      least_time = time;
      best = cut;
    }
    if (threads == 1 || load.total / threads >= 8 * load.longest) break;
  }
  return best;
}

void differentiate_sinks(const AttentionBackwardParams& gradients,
                         const map::RowStatistics& statistics) {
  const AttentionParams& problem = gradients.forward;
  cpu::parallel_for(problem.heads, [&](int64_t index) {
    const auto head = static_cast<int32_t>(index);
    double sum = 0;
    for (int64_t sequence = 0; problem.sinks.data && sequence < problem.sequences; ++sequence) {
      const cpu::AttentionTask task = whole_task(problem, sequence);
      const float sink = math::read(problem.sinks, sequence, head);
      for (int32_t query = 0; query < task.sequence.q.count; ++query) {
        const int64_t place = task.place_of(query, head);
        sum -= double{statistics.delta[place]} *
               arch::exp2((sink - statistics.lse[place]) * math::kLog2E - statistics.excess[place]);
      }
    }
    write_element(gradients.dsinks, problem.sinks.dtype, head, static_cast<float>(sum));
  });
}

}  // namespace

void differentiate(const cpu::AttentionKernel& kernel, const AttentionBackwardParams& gradients) {
  const AttentionParams& problem = gradients.forward;
  const int64_t rows = problem.tokens() * problem.heads;
  const cpu::Workspace memory(cpu::Scratch::call, 3 * smaller(rows, INT64_MAX / 4));
  const map::RowStatistics statistics = {memory.data(), memory.data() + rows,
                                         memory.data() + 2 * rows};
  if (problem.kv_heads > 0) {
    find_statistics(kernel, gradients, statistics);
    const int32_t cut = choose_cut(kernel, problem);
    std::vector<Piece> pieces;
    for (int64_t sequence = 0; sequence < count_sequences(problem); ++sequence) {
      for_each_piece(kernel, problem, sequence, cut,
                     [&](const Piece& piece) { pieces.push_back(piece); });
    }
    for_each_task(kernel, problem, pieces, [&](const cpu::AttentionTask& task, const Piece& piece) {
      kernel.backward({task, &gradients, statistics, (piece.tag & kOfQueries) != 0,
                       (piece.tag & kOfKeys) != 0});
    });
  }
  if (gradients.dbias.data) differentiate_bias(kernel, gradients, statistics);
  if (gradients.dsinks) differentiate_sinks(gradients, statistics);
}

}  // namespace ckt::attention_detail
