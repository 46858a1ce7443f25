// Which way round each GEMM path takes a problem. The kernels and their cost model share these
// rules. None depends on the thread count, as the order of summation follows from them.
#pragma once

#include "ckt/core/gemm_params.hpp"

namespace ckt::cpu {

CKT_INLINE MatrixRef transposed(const MatrixRef& matrix) {
  return {matrix.data, matrix.column_stride, matrix.row_stride, matrix.dtype, 0};
}

// The same product, as out' = b' * a'.
CKT_INLINE GemmParams transposed(const GemmParams& problem) {
  Epilogue epilogue = problem.epilogue;
  epilogue.out = transposed(epilogue.out);
  epilogue.bias = transposed(epilogue.bias);
  epilogue.c = transposed(epilogue.c);
  return {problem.n, problem.m, problem.k, transposed(problem.b), transposed(problem.a), epilogue};
}

// Few rows cannot pay for transposing a large B into panels. In A's place it is only copied, and
// fetched during the arithmetic; the price is a scattered result, which a deep K makes slight.
CKT_INLINE bool packed_path_transposes(const GemmParams& problem) {
  return problem.b.row_stride == 1 && problem.m <= 256 && problem.n >= 4 * problem.m &&
         problem.k >= 8 * problem.m;
}

// The direct path reads B in place, so B should be the larger operand.
CKT_INLINE bool direct_path_transposes(const GemmParams& problem) { return problem.n < problem.m; }

// How the direct path walks B: down its columns, along its rows, or not at all for want of a unit
// stride.
enum class DirectForm { dot_products, scaled_rows, none };

CKT_INLINE DirectForm direct_form(const MatrixRef& b, int64_t n, int64_t k) {
  if (b.row_stride == 1 && (b.column_stride != 1 || k >= n)) return DirectForm::dot_products;
  return b.column_stride == 1 ? DirectForm::scaled_rows : DirectForm::none;
}

}  // namespace ckt::cpu
