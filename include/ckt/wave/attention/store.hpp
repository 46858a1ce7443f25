// From a wave's sums to rows of a tensor.
#pragma once

#include "ckt/math/runs.hpp"
#include "ckt/wave/attention/sums.hpp"

namespace ckt::wave {

// The lane's part of one row that is dense and aligned, in `columns` that are whole runs.
template <class T, class Layout, int kRows, int kColumns>
CKT_DEVICE void store_dense_row(const Lane& lane, const Sums<Layout, kRows, kColumns>& sums,
                                int own, T* row, int columns) {
  constexpr int kRun = Layout::kRun;
  const int first = Layout::column(Layout::member(lane.index), 0);
  CKT_UNROLL
  for (int j = 0; j < kColumns / Layout::kGroup; j += kRun) {
    Array<float, kRun> run;
    CKT_UNROLL
    for (int i = 0; i < kRun; ++i) run[i] = sums.at(own, j + i);
    const int step = Layout::column(0, j);
    if (step < columns - first) math::store_run(row + first + step, 1, kRun, true, run);
  }
}

// Rounds and stores the first `columns` of each row. row_at(row) points to T, with any alignment,
// or is null for a row that is not wanted.
template <class T, class Layout, int kRows, int kColumns, class RowAt>
CKT_DEVICE void store_rows(const Lane& lane, Sums<Layout, kRows, kColumns>& sums, int columns,
                           int64_t column_stride, RowAt row_at) {
  constexpr int kOwnRows = Sums<Layout, kRows, kColumns>::kOwnRows;
  constexpr int kAlignment = smaller<int>(Layout::kRun * sizeof(T), kVectorBytes);
  T* rows[kOwnRows];
  bool is_dense = column_stride == 1 && columns % Layout::kRun == 0;
  CKT_UNROLL
  for (int own = 0; own < kOwnRows; ++own) {
    rows[own] = row_at(Layout::row(lane.index, own));
    is_dense &= reinterpret_cast<uintptr_t>(rows[own]) % kAlignment == 0;
  }
  if (!arch::any_lane(!is_dense)) {
    CKT_UNROLL
    for (int own = 0; own < kOwnRows; ++own) {
      if (rows[own]) store_dense_row(lane, sums, own, rows[own], columns);
    }
    return;
  }
  sums.for_each_fragment_rolled([&](const auto& fragment, int m, int n) {
    CKT_KEEP_ROLLED
    for (int e = 0; e < Layout::kValues; ++e) {
      float value = fragment[0];
      T* row = rows[m * Layout::kLaneRows];
      CKT_UNROLL
      for (int i = 1; i < Layout::kValues; ++i) {
        value = i == e ? float{fragment[i]} : value;
        row = i == e ? rows[m * Layout::kLaneRows + Layout::own_row(i)] : row;
      }
      const int column =
          n * Layout::kSide + Layout::column(Layout::member(lane.index), Layout::own_column(e));
      if (row && column < columns) {
        arch::global_store(row + column * column_stride, arch::from_float<T>(value));
      }
    }
  });
}

}  // namespace ckt::wave
