// A GEMM problem as selection and planning see it: its orientation, and its operands' layouts.
#pragma once

#include "ckt/core/gemm_params.hpp"

namespace ckt::gemm_detail {

// The same product, as out^T = b^T a^T.
GemmParams transposed(const GemmParams& problem);

// The orientation in which the result's rows are contiguous, if there is one. Kernels store rows.
GemmParams oriented(const GemmParams& problem);

// Sets `rows_are_aligned` for the epilogue's matrices.
void mark_aligned_rows(GemmParams& problem);

// An operand as lines that run along the dimension that a kernel wants contiguous.
struct Lines {
  const void* data;
  int element_bytes;
  int64_t count;
  int64_t length;
  int64_t pitch;  // From line to line, in elements.
  int64_t step;   // Along a line.

  // `order` is a layout letter: 'r' for rows, 'c' for columns. The stride of a dimension of size
  // one means nothing, so it is given the most convenient value.
  static Lines of(const MatrixRef& matrix, int64_t rows, int64_t columns, char order);
  static Lines of_a(const GemmParams& p, char order) { return of(p.a, p.m, p.k, order); }
  static Lines of_b(const GemmParams& p, char order) { return of(p.b, p.k, p.n, order); }

  int vector_length() const { return kVectorBytes / element_bytes; }
  int64_t padded_length() const { return round_up(length, vector_length()); }
  double padded_bytes() const { return 1.0 * count * padded_length() * element_bytes; }

  // The operand's elements are adjacent across these lines and not along them.
  bool has_other_order() const { return step != 1 && pitch == 1; }
  // Dense lines that start on kVectorBytes and do not overlap.
  bool are_aligned() const;
};

}  // namespace ckt::gemm_detail
