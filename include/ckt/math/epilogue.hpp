// The general epilogue of a GPU GEMM. Callers keep one copy of it, in a rolled loop.
#pragma once
#include "ckt/map/work.hpp"
#include "ckt/math/activation.hpp"
#include "ckt/math/runs.hpp"

namespace ckt::math {

// Up to N consecutive elements of a row of the result, from a multiple of N.
template <int N>
struct RunPlace {
  map::BatchIndex batch;
  int64_t row;
  int64_t column;
  int count;

  template <class T>
  CKT_DEVICE T* in(const MatrixRef& matrix) const {
    return static_cast<T*>(matrix.data) + map::offset_of(matrix, batch) + row * matrix.row_stride +
           column * matrix.column_stride;
  }

  // Calls action(pointer to the first element, with its true type, whether the run is a vector).
  template <class Action>
  CKT_DEVICE void with_floats(const MatrixRef& matrix, Action action) const {
    const bool is_vector = matrix.rows_are_aligned && count == N;
    if (matrix.dtype == DType::fp32) {
      action(in<float>(matrix), is_vector);
    } else if (matrix.dtype == DType::fp16) {
      action(in<Half>(matrix), is_vector);
    } else {
      action(in<BFloat16>(matrix), is_vector);
    }
  }
};

template <int N>
CKT_DEVICE void finish_floats(const map::Problem& problem, const RunPlace<N>& place,
                              Array<float, N> values) {
  CKT_UNROLL
  for (int i = 0; i < N; ++i) values[i] *= problem.alpha;
  CKT_KEEP_ROLLED
  for (int t = 0; t < problem.terms.count; ++t) {
    const Term& term = problem.terms.list[t];
    Array<float, N> operand;
    place.with_floats(term.matrix, [&]<class T>(T* first, bool is_vector) {
      operand = load_run<T, N>(first, term.matrix.column_stride, place.count, is_vector);
    });
    CKT_UNROLL
    for (int i = 0; i < N; ++i) {
      values[i] = term.multiplies ? values[i] * operand[i] : values[i] + term.factor * operand[i];
    }
  }
  activate(problem, values, N);
  place.with_floats(problem.out, [&](auto* first, bool is_vector) {
    store_run(first, problem.out.column_stride, place.count, is_vector, values);
  });
}

// In fp64, as fp32 would round sums past 2^24.
template <int N>
CKT_DEVICE int32_t finish_integer(const map::Problem& problem, const RunPlace<N>& place, int index,
                                  int32_t sum) {
  double value = double{problem.alpha} * sum;
  CKT_KEEP_ROLLED
  for (int t = 0; t < problem.terms.count; ++t) {
    const Term& term = problem.terms.list[t];
    const int32_t bits = arch::global_load(place.template in<int32_t>(term.matrix) +
                                           index * term.matrix.column_stride);
    const double operand = term.matrix.dtype == DType::int32 ? 1.0 * bits : bit_cast<float>(bits);
    value = term.multiplies ? value * operand : value + term.factor * operand;
  }
  return round_to_int32(problem, value);
}

template <int N>
CKT_DEVICE void finish_integers(const map::Problem& problem, const RunPlace<N>& place,
                                Array<int32_t, N> sums) {
  if (problem.terms.count > 0 || problem.alpha != 1 || problem.activation != Activation::none) {
    // The sums go round, so that the loop needs no run-time index into registers.
    CKT_KEEP_ROLLED
    for (int index = 0; index < N; ++index) {
      const int32_t done = index < place.count ? finish_integer(problem, place, index, sums[0]) : 0;
      CKT_UNROLL
      for (int i = 1; i < N; ++i) sums[i - 1] = sums[i];
      sums[N - 1] = done;
    }
  }
  const MatrixRef& out = problem.out;
  store_elements(place.template in<int32_t>(out), out.column_stride, place.count,
                 out.rows_are_aligned && place.count == N, sums);
}

// Where a partial item's sum for this element of the result belongs.
template <class Sum>
CKT_DEVICE Sum* place_in_slot(const map::GemmPlan& plan, const map::WorkItem& item, uint32_t slot,
                              int64_t row, int64_t column) {
  const uint32_t in_slot = static_cast<uint32_t>(row - item.row) * plan.tile_n +
                           static_cast<uint32_t>(column - item.column);
  return static_cast<Sum*>(plan.partials.data) +
         uint64_t{slot} * (plan.partials.rows * plan.tile_n) + in_slot;
}

template <class Sum, int N>
CKT_DEVICE void leave_partial(const map::GemmPlan& plan, Sum* place, const Array<Sum, N>& sums) {
  if (plan.partials.reduction != Reduction::atomic) return store_elements(place, 1, N, true, sums);
  CKT_UNROLL
  for (int i = 0; i < N; ++i) arch::atomic_add(place + i, sums[i]);
}

// Finishes and stores the sums of N consecutive columns, from a multiple of N; a partial item's go
// to its slot as they are. What lies outside the result is dropped. A plan whose rows are not the
// result's has `result_row`, which is negative for those to drop.
template <class Sum, int N, class Plan>
CKT_DEVICE void finish_run(const Plan& plan, const map::WorkItem& item, int64_t row, int64_t column,
                           const Array<Sum, N>& sums) {
  const map::Problem& problem = *item.problem;
  if (row >= item.row_end || column >= problem.n) return;
  if (item.is_partial()) {
    return leave_partial(plan, place_in_slot<Sum>(plan, item, item.slot, row, column), sums);
  }
  if constexpr (requires { &Plan::result_row; }) {
    row = plan.result_row(item.batch, row);
    if (row < 0) return;
  }
  const RunPlace<N> place{item.batch, row, column,
                          static_cast<int>(smaller<int64_t>(problem.n - column, N))};
  if constexpr (kSameType<Sum, int32_t>) {
    if (problem.out.dtype == DType::int32) return finish_integers(problem, place, sums);
  }
  Array<float, N> values;
  CKT_UNROLL
  for (int i = 0; i < N; ++i) values[i] = static_cast<float>(sums[i]);
  finish_floats(problem, place, values);
}

// Reads N sums that a wave left in LDS, whose rows are laid out by `Rows`.
template <class Sum, int N, class Rows>
CKT_DEVICE Array<Sum, N> load_sums(arch::Lds lds, uint32_t base, int row, int column) {
  Array<arch::Words<16>, N / 4> pieces;
  CKT_UNROLL
  for (int i = 0; i < N / 4; ++i) {
    pieces[i] = arch::lds_load<16>(lds, base + Rows::offset(row, (column + 4 * i) * sizeof(Sum)));
  }
  return bit_cast<Array<Sum, N>>(pieces);
}

// One wave finishes a kRows x kColumns patch of sums in LDS, with neighbouring lanes on
// neighbouring columns, so that global accesses are wide and contiguous.
template <class Sum, int kRows, int kColumns, class Rows, class Plan>
CKT_DEVICE void finish_patch(const Plan& plan, const map::WorkItem& item, int64_t first_row,
                             int64_t first_column, arch::Lds lds, uint32_t base, int lane,
                             int skipped_columns = 0) {
  constexpr int kRun = smaller(8, kRows * kColumns / arch::kWaveSize);
  constexpr int kRunsPerRow = kColumns / kRun;
  const int column = lane % kRunsPerRow * kRun;
  CKT_KEEP_ROLLED
  for (int top = 0; top < kRows; top += arch::kWaveSize / kRunsPerRow) {
    const int row = top + lane / kRunsPerRow;
    const auto sums = load_sums<Sum, kRun, Rows>(lds, base, row, column);
    if (column >= skipped_columns) {
      finish_run(plan, item, first_row + row, first_column + column, sums);
    }
  }
}

}  // namespace ckt::math
