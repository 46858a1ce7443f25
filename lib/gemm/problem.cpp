#include "problem.hpp"

#include <cstdlib>
#include <limits>
#include <utility>

#include "ckt/host/gemm.hpp"

namespace ckt::gemm_detail {
namespace {

// Makes batch dimension `d` part of M, if the strides allow it.
void fold_into_rows(GemmParams& problem, int d) {
  if (problem.batch[d] <= 1 || problem.offsets) return;
  if (problem.b.batch_strides[d] != 0 || problem.block_scale_b.batch_strides[d] != 0) return;
  const auto for_each_with_rows = [&](auto action) {
    action(problem.a);
    action(problem.block_scale_a);
    for_each_view(problem.epilogue, action);
  };
  bool follows_on = true;
  for_each_with_rows([&](const MatrixRef& matrix) {
    follows_on &= problem.m == 1 || matrix.batch_strides[d] == problem.m * matrix.row_stride;
  });
  if (!follows_on) return;
  for_each_with_rows([&](MatrixRef& matrix) {
    if (problem.m == 1) matrix.row_stride = matrix.batch_strides[d];
    matrix.batch_strides[d] = 0;
  });
  problem.m *= std::exchange(problem.batch[d], 1);
}

}  // namespace

bool can_transpose(const GemmParams& problem) {
  return !problem.offsets && !problem.has_block_scales() && problem.packing_b == Packing::none;
}

GemmParams transposed(const GemmParams& problem) {
  GemmParams result = problem;
  std::swap(result.m, result.n);
  std::swap(result.a, result.b);
  const auto flip = [](MatrixRef& matrix) { std::swap(matrix.row_stride, matrix.column_stride); };
  flip(result.a);
  flip(result.b);
  for_each_view(result.epilogue, flip);
  return result;
}

GemmParams folded(const GemmParams& given) {
  GemmParams problem = given;
  for (int d = kBatchRank - 1; d >= 0; --d) fold_into_rows(problem, d);
  // No offset reaches further.
  if (problem.offsets) problem.m = smaller<int64_t>(problem.m, std::numeric_limits<int32_t>::max());
  return problem;
}

bool has_column_major_result(const GemmParams& problem) {
  const MatrixRef& out = problem.epilogue.out;
  return problem.m > 1 && problem.n > 1 && std::abs(out.row_stride) < std::abs(out.column_stride);
}

GemmParams oriented(const GemmParams& given) {
  GemmParams problem = folded(given);
  if (has_column_major_result(problem) && can_transpose(problem)) problem = transposed(problem);
  return problem;
}

void mark_aligned_rows(GemmParams& problem) {
  for_each_view(problem.epilogue, [&](MatrixRef& view) {
    view.rows_are_aligned = lines_of_view(problem, view).start_aligned();
  });
}

Lines lines_of_b(const GemmParams& p, char order) {
  Lines lines = Lines::of(p.b, p.k, p.n, order, p.batch);
  lines.is_shuffled = p.packing_b == Packing::shuffled;
  lines.is_padded = p.packing_b != Packing::none;
  return lines;
}

}  // namespace ckt::gemm_detail

std::string ckt::gemm_layout(const GemmParams& given) {
  using namespace gemm_detail;
  const GemmParams problem = oriented(given);
  return {lines_of_a(problem, 'r').has_other_order() ? 'c' : 'r',
          lines_of_b(problem, 'c').has_other_order() ? 'r' : 'c', 'r'};
}
