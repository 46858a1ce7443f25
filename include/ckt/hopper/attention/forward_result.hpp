// Writes a warp's 16 finished rows: the output and lse, or else a split's state.
#pragma once

#include "ckt/hopper/attention/forward_block.hpp"
#include "ckt/hopper/attention/softmax.hpp"

namespace ckt::hopper {

// `unit` turns a reference into a score, and `gain` multiplies the sums.
template <class T, int N>
CKT_DEVICE void write_result(const map::AttentionPlan& plan, const QueryItem& item, int warp,
                             const float (&sums)[N], const RowSoftmax::Row (&rows)[2], float unit,
                             float gain) {
  const AttentionParams& problem = plan.problem;
  const map::Sequence& sequence = item.sequence;
  const int lane = arch::fresh_lane_index();
  const int splits = plan.grid.splits.divisor;
  CKT_UNROLL
  for (int half = 0; half < 2; ++half) {
    const QueryItem::Place place = item.place_of(plan, row_of(warp, lane, half));
    const bool writes_once = place.exists && lane % 4 == 0;
    math::SoftmaxState state{rows[half].reference * unit,
                             across_quad(rows[half].sum, [](float x, float y) { return x + y; })};
    if (CKT_RARELY(splits > 1)) {
      const map::SplitStates& states = plan.states;
      const int64_t at = states.place(sequence.token(problem, place.query), place.head,
                                      problem.heads, item.split, splits);
      if (writes_once) arch::global_store(states.statistics + at, {state.maximum, state.sum});
      float* row = states.sums + at * states.pitch + first_column(lane);
      const int columns = place.exists ? states.pitch : 0;
      CKT_UNROLL
      for (int e = 2 * half; e < N; e += 4) {
        if (column_of(e) < columns) {
          arch::store_pair(row + column_of(e), {sums[e] * gain, sums[e + 1] * gain});
        }
      }
    } else {
      const auto result =
          state.finish(problem.sinks.data ? math::read(problem.sinks, sequence.index, place.head)
                                          : state.kNothing);
      const int row = sequence.q.first + place.query;
      if (writes_once && problem.lse.data) {
        arch::global_store(problem.lse.row<float>(sequence.q.entry, place.head, row), result.lse);
      }
      store_row(sums, half, result.factor * gain,
                problem.out.row<T>(sequence.q.entry, place.head, row),
                place.exists ? problem.v_head_size : 0, lane);
    }
  }
}

}  // namespace ckt::hopper
