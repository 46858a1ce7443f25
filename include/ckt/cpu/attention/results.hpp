// What is written when rows end: out and lse, or a split's part of them, and the parts' merge.
#pragma once

#include "ckt/cpu/attention/softmax.hpp"
#include "ckt/math/softmax.hpp"

namespace ckt::cpu::CKT_CPU_ISA::attention {

// The state and the sums of each of a vector's rows, once all their keys are in.
struct EndedRows {
  const RowLanes& rows;
  Vector maximum;
  Vector sum;
  Matrix sums;  // May be changed.
};

inline void write_results(const ForwardTask& task, const EndedRows& ended) {
  const AttentionParams& problem = *task.problem;
  const RowLanes& rows = ended.rows;
  alignas(kCacheLineBytes) float factors[kLanes];
  store(factors, ended.sum == 0 ? Vector{} : 1 / ended.sum);
  for (int lane = 0; (problem.sinks.data || problem.lse.data) && lane < rows.count; ++lane) {
    const int query = rows.query[lane], head = rows.head[lane];
    math::SoftmaxState state = {ended.maximum[lane], ended.sum[lane]};
    const auto [factor, lse] = state.finish(
        problem.sinks.data ? math::read(problem.sinks, task.sequence.index, head) : -kInfinity);
    factors[lane] = factor;
    if (task.statistics) {
      const int64_t place = task.place_of(query, head);
      if (!is_coarse(task.statistics->lse[place]) || state.sum == 0) continue;
      task.statistics->lse[place] = state.maximum;
      task.statistics->excess[place] = arch::log2(state.sum);
    } else if (problem.lse.data) {
      write_bytes(address_of(problem.lse, task, query, head), lse);
    }
  }
  if (task.statistics) return;
  store(factors, load(factors) * (problem.dropout.kept_scale * problem.descale_v.value));
  // A row that sees no key still met other rows' values, which may be NaN.
  for (int lane = 0; lane < rows.count; ++lane) {
    if (ended.sum[lane] == 0)
      clear({ended.sums.at(lane, 0), round_up(problem.v_head_size, kLanes)}, 1);
  }
  write_rows(problem.out, problem.v_head_size, task, rows, ended.sums, factors);
}

// `sums` has a row for each lane, the first of which is row `first_row`.
inline void finish_rows(const ForwardTask& task, const Weighing& weighing,
                        const SoftmaxLanes& lanes, int64_t first_row, const Matrix& sums) {
  const Vector maximum = lanes.maximum * weighing.unit;
  if (!task.partial.data) return write_results(task, {lanes.rows, maximum, lanes.sum, sums});
  for (int lane = 0; lane < lanes.rows.count; ++lane) {
    write_bytes(task.partial.state(first_row + lane),
                math::SoftmaxState{maximum[lane], lanes.sum[lane]});
    __builtin_memcpy(task.partial.sums(first_row + lane), sums.at(lane, 0),
                     round_up(task.problem->v_head_size, kLanes) * sizeof(float));
  }
}

inline void merge(const ForwardTask& task, int32_t splits, int64_t split_rows) {
  const int size = round_up(task.problem->v_head_size, kLanes);
  alignas(kCacheLineBytes) float memory[kLanes * kMaxHeadSize];
  RowLanes rows;
  for (int64_t first = task.first_row; first < task.end_row; first += kLanes) {
    rows.set(task, first);
    EndedRows ended = {rows, {}, {}, {memory, size}};
    clear(ended.sums, rows.count);
    for (int lane = 0; lane < rows.count; ++lane) {
      const auto row_of = [&](int split) { return first + lane + split * split_rows; };
      math::SoftmaxState whole;
      for (int split = 0; split < splits; ++split) {
        whole.maximum = larger(whole.maximum, task.partial.state(row_of(split))[0]);
      }
      for (int split = 0; split < splits; ++split) {
        const auto part = read_bytes<Array<float, 2>>(task.partial.state(row_of(split)));
        if (part[1] == 0) continue;
        const float weight = whole.weight_of(part[0]);
        whole.sum += weight * part[1];
        const float* const from = task.partial.sums(row_of(split));
        float* const to = ended.sums.at(lane, 0);
        for (int i = 0; i < size; i += kLanes)
          store(to + i, load(to + i) + weight * load(from + i));
      }
      ended.maximum[lane] = whole.maximum;
      ended.sum[lane] = whole.sum;
    }
    write_results(task, ended);
  }
}

}  // namespace ckt::cpu::CKT_CPU_ISA::attention
