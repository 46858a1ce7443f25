#include "helpers.hpp"

#include <bit>

#include "ckt/map/attention_helper_plans.hpp"
#include "cost_model.hpp"
#include "tensors.hpp"

namespace ckt::attention_detail {
namespace {

constexpr size_t kArrayAlignment = 256;
// A merge shares a row's splits among more threads until the chip has this many for each unit.
constexpr int64_t kMergeThreadsPerUnit = 512;
// The vectors that a thread of the statistics clears at most.
constexpr int64_t kClearedPerThread = 32;

int64_t rows_of(const Shape& shape) { return shape.entries * shape.heads * shape.rows; }

}  // namespace

void launch_append(Launches& launches, AttentionCacheParams& params) {
  AttentionParams& p = params.attention;
  const Shape of_q = shape_of_q(p);
  map::AppendPlan plan{
      .problem = params,
      .padded_head_size = round_up(p.head_size, kVectorBytes / size_of(p.q.dtype))};
  if (p.cache.capacity && p.sequences) plan.new_rows = 2 * rows_of(shape_of_new(p, 1));
  plan.rows = plan.new_rows;
  if (params.rotary.pairs && !of_q.is_empty()) {
    // Even where q is broadcast, each row has its own angle.
    TensorRef dense{nullptr, 1, 1, 1, 1, p.q.dtype};
    Lines copy = copy_layout(lines_of(dense, of_q), p.q.dtype, false);
    copy.data = launches.allocate(bytes_of_copy(copy));
    p.q = plan.turned_q = tensor_of(copy, of_q);
    plan.rows += rows_of(of_q);
  }
  if (plan.rows == 0) return;
  const int pairs = params.rotary.pairs;
  const int of_keys = ceil_div(pairs, map::kAppendRun) +
                      ceil_div(plan.padded_head_size - 2 * pairs, 2 * map::kAppendRun);
  const auto lanes =
      static_cast<unsigned>(larger(of_keys, ceil_div(p.v_head_size, 2 * map::kAppendRun)));
  plan.log2_lanes = std::bit_width(lanes - 1);
  const Kernel& kernel = launches.helper("attention_append");
  launches.add_grids(kernel, ceil_div(plan.rows, kernel.threads >> plan.log2_lanes), plan,
                     &map::AppendPlan::first_block, true);
}

map::SplitStates allocate_states(Launches& launches, const AttentionParams& p, int splits) {
  const size_t states = p.tokens() * p.heads * splits;
  const size_t sums_bytes = states * state_pitch(p) * sizeof(float);
  auto* memory = static_cast<char*>(launches.allocate(sums_bytes + states * 2 * sizeof(float)));
  return {reinterpret_cast<Array<float, 2>*>(memory + sums_bytes), reinterpret_cast<float*>(memory),
          state_pitch(p)};
}

void launch_merge(Launches& launches, const AttentionParams& p, const map::SplitStates& states,
                  int splits) {
  // The workspace's bound keeps these numbers small.
  const auto runs_per_row = static_cast<uint32_t>(ceil_div(p.v_head_size, map::kMergeRun));
  map::MergePlan plan{.problem = p,
                      .states = states,
                      .splits = splits,
                      .runs = static_cast<uint32_t>(p.tokens() * p.heads * runs_per_row),
                      .runs_per_row = FastDivisor::of(runs_per_row),
                      .heads = FastDivisor::of(p.heads),
                      .queries = FastDivisor::of(p.queries)};
  const int64_t enough = kMergeThreadsPerUnit * launches.device().info().compute_units;
  while (plan.log2_sharers < map::kMaxLog2MergeSharers &&
         int64_t{plan.runs} << plan.log2_sharers < enough &&
         map::kMergeBatch << plan.log2_sharers < splits) {
    ++plan.log2_sharers;
  }
  const Kernel& kernel = launches.helper("attention_merge");
  launches.add(kernel, ceil_div(plan.runs, kernel.threads >> plan.log2_sharers), plan, true);
}

map::RowStatistics launch_statistics(Launches& launches, const AttentionBackwardParams& params,
                                     const Region& zeros) {
  const AttentionParams& p = params.forward;
  const int64_t rows = p.tokens() * p.heads;
  const size_t bytes = round_up(rows * sizeof(float) + kStatisticsSlack, kArrayAlignment);
  auto* memory = static_cast<char*>(launches.allocate(3 * bytes));
  const auto array = [&](int index) { return reinterpret_cast<float*>(memory + index * bytes); };
  map::StatisticsPlan plan{.problem = p,
                           .dout = params.dout,
                           .rows = {array(0), array(1), array(2)},
                           .zeros = zeros.data,
                           .zero_vectors = static_cast<int64_t>(zeros.bytes / kVectorBytes)};
  const int64_t threads =
      larger(rows * map::kStatisticsLanes, ceil_div(plan.zero_vectors, kClearedPerThread));
  if (threads == 0) return plan.rows;
  const Kernel& kernel = launches.helper("attention_statistics");
  const int64_t blocks = ceil_div(threads, kernel.threads);
  plan.zero_vectors_per_block = round_up(ceil_div(plan.zero_vectors, blocks), kernel.threads);
  launches.add_grids(kernel, blocks, plan, &map::StatisticsPlan::first_block, true);
  return plan.rows;
}

void launch_dsinks(Launches& launches, const AttentionBackwardParams& params,
                   const map::RowStatistics& rows) {
  launches.add_grids(launches.helper("attention_dsinks"), params.forward.heads,
                     map::DsinksPlan{params.forward, rows, params.dsinks},
                     &map::DsinksPlan::first_head, true);
}

}  // namespace ckt::attention_detail
