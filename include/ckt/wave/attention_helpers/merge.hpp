// Joins the states that the splits of the keys left, in a fixed order, and writes out and lse.
#pragma once

#include "ckt/map/attention_helper_plans.hpp"
#include "ckt/math/scores.hpp"
#include "ckt/math/softmax.hpp"
#include "ckt/wave/attention_helpers/rows.hpp"

namespace ckt::wave {

// Where rows are few and splits many, several threads share the splits of one run of columns.
template <class Config>
struct AttentionMerge {
  using Params = map::MergePlan;
  using Run = Array<float, map::kMergeRun>;
  using Statistics = Array<float, 2>;
  static constexpr int kStatisticsOffset = Config::threads * sizeof(Run);
  static_assert(Config::lds_bytes == kStatisticsOffset + Config::threads * sizeof(Statistics));

  struct Total {
    math::SoftmaxState state;
    Run sums = {};

    CKT_DEVICE void add(const Statistics& statistics, const Run& addend) {
      const float factor = state.raise_to(statistics[0]);
      const float weight = state.weight_of(statistics[0]);
      state.sum += weight * statistics[1];
      CKT_UNROLL
      for (int i = 0; i < map::kMergeRun; ++i) sums[i] = sums[i] * factor + weight * addend[i];
    }
  };

  CKT_DEVICE static void run(const Params& plan, arch::Lds lds) {
    const int thread = arch::thread_index();
    const int width = Config::threads >> plan.log2_sharers;
    const int sharer = (thread << plan.log2_sharers) / Config::threads;
    const uint32_t index = arch::block_index() * width + (thread & (width - 1));
    const uint32_t row = plan.runs_per_row.quotient(index);
    const int column = (index - row * plan.runs_per_row.divisor) * map::kMergeRun;

    arch::wait_for_previous_kernel();
    Total total = index < plan.runs ? sum_splits(plan, row, column, sharer) : Total{};
    CKT_KEEP_ROLLED
    for (int distance = Config::threads / 2; distance >= width; distance /= 2) {
      exchange(total, lds, thread, thread ^ distance);
    }
    if (sharer == 0 && index < plan.runs) finish(plan, row, column, total);
  }

 private:
  CKT_DEVICE static Total sum_splits(const Params& plan, uint32_t row, int column, int sharer) {
    const int64_t first = int64_t{row} * plan.splits;
    Total total;
    CKT_KEEP_ROLLED
    for (int split = sharer; split < plan.splits; split += map::kMergeBatch << plan.log2_sharers) {
      Statistics statistics[map::kMergeBatch];
      Run sums[map::kMergeBatch];
      CKT_UNROLL
      for (int i = 0; i < map::kMergeBatch; ++i) {
        const int own = split + (i << plan.log2_sharers);
        statistics[i] = {math::SoftmaxState::kNothing, 0};
        sums[i] = {};
        if (own >= plan.splits) continue;
        statistics[i] = bit_cast<Statistics>(arch::global_load(
            reinterpret_cast<const arch::Words<8>*>(plan.states.statistics + first + own)));
        sums[i] = bit_cast<Run>(arch::global_load(reinterpret_cast<const arch::Words<16>*>(
            plan.states.sums + (first + own) * plan.states.pitch + column)));
      }
      CKT_UNROLL
      for (int i = 0; i < map::kMergeBatch; ++i) total.add(statistics[i], sums[i]);
    }
    return total;
  }

  CKT_DEVICE static void exchange(Total& total, arch::Lds lds, int thread, int partner) {
    const Statistics own{total.state.maximum, total.state.sum};
    arch::lds_store<16>(lds, 16 * thread, bit_cast<arch::Words<16>>(total.sums));
    arch::lds_store<8>(lds, kStatisticsOffset + 8 * thread, bit_cast<arch::Words<8>>(own));
    arch::block_barrier();
    const auto sums = bit_cast<Run>(arch::lds_load<16>(lds, 16 * partner));
    total.add(bit_cast<Statistics>(arch::lds_load<8>(lds, kStatisticsOffset + 8 * partner)), sums);
    arch::block_barrier();
  }

  CKT_DEVICE static void finish(const Params& plan, uint32_t row, int column, Total total) {
    const AttentionParams& p = plan.problem;
    const uint32_t token = plan.heads.quotient(row);
    const int head = row - token * plan.heads.divisor;
    const uint32_t entry = plan.queries.quotient(token);
    const int query = token - entry * plan.queries.divisor;
    const auto result = total.state.finish(
        p.sinks.data ? math::read(p.sinks, sequence_of_sink(p, entry, query), head)
                     : math::SoftmaxState::kNothing);
    if (column == 0 && p.lse.data) {
      arch::global_store(p.lse.row<float>(entry, head, query), result.lse);
    }
    CKT_UNROLL
    for (int i = 0; i < map::kMergeRun; ++i) total.sums[i] *= result.factor;
    with_wide_type(p.out.dtype, [&](auto zero) {
      const int64_t stride = p.out.column_stride;
      const int count = p.v_head_size - column;
      auto* first = p.out.template row<decltype(zero)>(entry, head, query) + column * stride;
      math::store_run(first, stride, count, is_vector<map::kMergeRun>(first, stride, count),
                      total.sums);
    });
  }
};

}  // namespace ckt::wave
