#include "problem.hpp"

#include <cstdlib>
#include <utility>

#include "ckt/host/gemm.hpp"
#include "ckt/host/strided_array.hpp"

namespace ckt::gemm_detail {

GemmParams transposed(const GemmParams& problem) {
  GemmParams result = problem;
  std::swap(result.m, result.n);
  std::swap(result.a, result.b);
  Epilogue& epilogue = result.epilogue;
  for (MatrixRef* matrix : {&result.a, &result.b, &epilogue.out, &epilogue.bias, &epilogue.c}) {
    std::swap(matrix->row_stride, matrix->column_stride);
  }
  return result;
}

GemmParams oriented(const GemmParams& problem) {
  const MatrixRef& out = problem.epilogue.out;
  const bool column_major =
      problem.m > 1 && problem.n > 1 && std::abs(out.row_stride) < std::abs(out.column_stride);
  return column_major ? transposed(problem) : problem;
}

void mark_aligned_rows(GemmParams& problem) {
  Epilogue& epilogue = problem.epilogue;
  for (MatrixRef* matrix : {&epilogue.out, &epilogue.bias, &epilogue.c}) {
    const Lines rows = Lines::of(*matrix, problem.m, problem.n, 'r');
    matrix->rows_are_aligned =
        rows.step == 1 && is_vector_aligned(rows.data) && rows.pitch % rows.vector_length() == 0;
  }
}

Lines Lines::of(const MatrixRef& matrix, int64_t rows, int64_t columns, char order) {
  Lines lines{matrix.data, size_of(matrix.dtype), rows,
              columns,     matrix.row_stride,     matrix.column_stride};
  if (order == 'c') {
    std::swap(lines.count, lines.length);
    std::swap(lines.pitch, lines.step);
  }
  if (lines.length <= 1 || lines.count == 0) lines.step = 1;
  if (lines.count <= 1 || lines.length == 0) lines.pitch = lines.padded_length();
  return lines;
}

bool Lines::are_aligned() const {
  return step == 1 && is_vector_aligned(data) && pitch % vector_length() == 0 && pitch >= length;
}

}  // namespace ckt::gemm_detail

std::string ckt::gemm_layout(const GemmParams& given) {
  using gemm_detail::Lines;
  const GemmParams problem = gemm_detail::oriented(given);
  return {Lines::of_a(problem, 'r').has_other_order() ? 'c' : 'r',
          Lines::of_b(problem, 'c').has_other_order() ? 'r' : 'c', 'r'};
}
