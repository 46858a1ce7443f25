// The general epilogue of a GPU GEMM. Callers keep one copy of it, in a rolled loop.
#pragma once

#include "ckt/math/activation.hpp"
#include "ckt/math/runs.hpp"

namespace ckt::math {

// Calls action(pointer to the element, with its true type).
template <class Action>
CKT_DEVICE void with_element(const MatrixRef& matrix, int64_t row, int64_t column, Action action) {
  const int64_t index = row * matrix.row_stride + column * matrix.column_stride;
  if (matrix.dtype == DType::fp32) {
    action(static_cast<float*>(matrix.data) + index);
  } else if (matrix.dtype == DType::fp16) {
    action(static_cast<Half*>(matrix.data) + index);
  } else {
    action(static_cast<BFloat16*>(matrix.data) + index);
  }
}

template <int N>
CKT_DEVICE void add_run(Array<float, N>& values, float factor, const MatrixRef& matrix, int64_t row,
                        int64_t column, int count) {
  Array<float, N> addend;
  with_element(matrix, row, column, [&]<class T>(T* first) {
    addend =
        load_run<T, N>(first, matrix.column_stride, count, matrix.rows_are_aligned && count == N);
  });
  CKT_UNROLL
  for (int i = 0; i < N; ++i) values[i] += factor * addend[i];
}

// Finishes and stores the sums of N consecutive columns, from a multiple of N. What lies outside
// the result is dropped.
template <int N>
CKT_DEVICE void finish_run(const GemmParams& problem, int64_t row, int64_t column,
                           Array<float, N> values) {
  if (row >= problem.m || column >= problem.n) return;
  const Epilogue& epilogue = problem.epilogue;
  const int count = static_cast<int>(smaller<int64_t>(problem.n - column, N));

  CKT_UNROLL
  for (int i = 0; i < N; ++i) values[i] *= epilogue.alpha;
  if (epilogue.bias.data) add_run(values, 1.0f, epilogue.bias, row, column, count);
  if (epilogue.c.data) add_run(values, epilogue.beta, epilogue.c, row, column, count);
  activate(epilogue, values, N);

  const MatrixRef& out = epilogue.out;
  with_element(out, row, column, [&](auto* first) {
    store_run(first, out.column_stride, count, out.rows_are_aligned && count == N, values);
  });
}

// Reads N sums that a wave left in LDS, whose rows are laid out by `Rows`.
template <int N, class Rows>
CKT_DEVICE Array<float, N> load_sums(arch::Lds lds, uint32_t base, int row, int column) {
  Array<arch::Words<16>, N / 4> pieces;
  CKT_UNROLL
  for (int i = 0; i < N / 4; ++i) {
    pieces[i] = arch::lds_load<16>(lds, base + Rows::offset(row, (column + 4 * i) * sizeof(float)));
  }
  return bit_cast<Array<float, N>>(pieces);
}

// One wave finishes a kRows x kColumns patch of sums in LDS, with neighbouring lanes on
// neighbouring columns, so that global accesses are wide and contiguous.
template <int kRows, int kColumns, class Rows>
CKT_DEVICE void finish_patch(const GemmParams& problem, int64_t first_row, int64_t first_column,
                             arch::Lds lds, uint32_t base, int lane, int skipped_columns = 0) {
  constexpr int kRun = smaller(8, kRows * kColumns / arch::kWaveSize);
  constexpr int kRunsPerRow = kColumns / kRun;
  const int column = lane % kRunsPerRow * kRun;
  CKT_KEEP_ROLLED
  for (int top = 0; top < kRows; top += arch::kWaveSize / kRunsPerRow) {
    const int row = top + lane / kRunsPerRow;
    const auto sums = load_sums<kRun, Rows>(lds, base, row, column);
    if (column >= skipped_columns)
      finish_run(problem, first_row + row, first_column + column, sums);
  }
}

}  // namespace ckt::math
