// What the backward pass needs of each row: its lse, and the product of its out and dout.
#pragma once

#include "ckt/cpu/attention/scores.hpp"

namespace ckt::cpu::CKT_CPU_ISA::attention {

inline bool find_statistics(const BackwardTask& task) {
  const AttentionParams& problem = *task.problem;
  const TensorRef &out = problem.out, &dout = task.gradients->dout;
  const int size = problem.v_head_size;
  bool has_coarse = false;
  RowLanes rows;
  for (int64_t first = task.first_row; first < task.end_row; first += kLanes) {
    rows.set(task, first);
    for (int lane = 0; lane < rows.count; ++lane) {
      const int query = rows.query[lane], head = rows.head[lane];
      const bool sees_keys = !task.sequence.band.keys_of(query).is_empty();
      Vector dots = {};
      with_type(out.dtype, [&]<class T>(T) {
        const auto read = [&](const TensorRef& tensor, int column) CKT_CPU_INLINED {
          const T* const from = reinterpret_cast<const T*>(address_of(tensor, task, query, head)) +
                                column * tensor.column_stride;
          const bool is_dense = tensor.column_stride == 1 && column + kLanes <= size;
          return is_dense ? load(from) : gather(from, tensor.column_stride, size - column);
        };
        for (int column = 0; sees_keys && column < size; column += kLanes) {
          dots = multiply_add(read(out, column), read(dout, column), dots);
        }
      });
      const float lse = read_bytes<float>(address_of(problem.lse, task, query, head));
      const int64_t place = task.place_of(query, head);
      task.statistics.lse[place] = sees_keys && lse != -kInfinity ? lse : kInfinity;
      task.statistics.delta[place] = sum_lanes(dots, dots, dots, dots)[0];
      task.statistics.excess[place] = 0;
      has_coarse |= is_coarse(task.statistics.lse[place]);
    }
  }
  return has_coarse;
}

}  // namespace ckt::cpu::CKT_CPU_ISA::attention
