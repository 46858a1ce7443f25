// A GEMM problem as selection and planning see it: its orientation, and its operands' layouts.
#pragma once
#include "ckt/core/gemm_params.hpp"
#include "ckt/host/copies.hpp"

namespace ckt::gemm_detail {

// Calls action(matrix) for each of the epilogue's M x N views that is present, and for `out`.
template <class EpilogueType, class Action>
void for_each_view(EpilogueType& epilogue, Action action) {
  action(epilogue.out);
  for (auto* view : {&epilogue.bias, &epilogue.c, &epilogue.row_scale, &epilogue.column_scale}) {
    if (view->data) action(*view);
  }
  for (int i = 0; i < epilogue.d_count; ++i) action(epilogue.d[i]);
}

// No more than alpha, and scales that are constant along a row.
inline bool only_scales(const Epilogue& epilogue) {
  const auto varies = [](const MatrixRef& scale) { return scale.data && scale.column_stride != 0; };
  return !epilogue.bias.data && !epilogue.c.data && epilogue.d_count == 0 &&
         epilogue.activation == Activation::none && !varies(epilogue.row_scale) &&
         !varies(epilogue.column_scale);
}

// Groups, block scales and a preshuffled b each tell the operands apart.
bool can_transpose(const GemmParams& problem);

// The same product, as out^T = b^T a^T.
GemmParams transposed(const GemmParams& problem);

// The same product, where a batch that shares b and whose rows follow on is one taller matrix.
GemmParams folded(const GemmParams& problem);

bool has_column_major_result(const GemmParams& problem);

// The same product in the form that kernels like best: folded, and with the result's rows
// contiguous if they can be, as kernels store rows.
GemmParams oriented(const GemmParams& problem);

// Sets `rows_are_aligned` for the epilogue's matrices.
void mark_aligned_rows(GemmParams& problem);

inline Lines lines_of_a(const GemmParams& p, char order) {
  return Lines::of(p.a, p.m, p.k, order, p.batch);
}
Lines lines_of_b(const GemmParams& p, char order);
inline Lines lines_of_view(const GemmParams& p, const MatrixRef& view) {
  return Lines::of(view, p.m, p.n, 'r', p.batch);
}

}  // namespace ckt::gemm_detail
