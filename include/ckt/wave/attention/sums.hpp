// A wave's tile of fp32 sums, in registers.
#pragma once

#include "ckt/wave/attention/lane_layout.hpp"

namespace ckt::wave {

// Callbacks name a value by `own`, the row's number among the lane's kOwnRows, which indexes what
// the lane keeps for each row; and by the tile's column. Layout::row(lane, own) is the tile's row.
template <class LayoutOfLanes, int kRows, int kColumns>
struct Sums {
  using Layout = LayoutOfLanes;
  using Fragment = arch::Vector<float, Layout::kValues>;
  static_assert(kRows % Layout::kSide == 0 && kColumns % Layout::kSide == 0);
  static constexpr int kFragmentsM = kRows / Layout::kSide;
  static constexpr int kFragmentsN = kColumns / Layout::kSide;
  static constexpr int kOwnRows = kFragmentsM * Layout::kLaneRows;
  static constexpr int kOwnColumns = kColumns / Layout::kGroup;

  Fragment fragments[kFragmentsM][kFragmentsN] = {};

  CKT_DEVICE float at(int own, int own_column) const {
    constexpr int kEach = Layout::kSide / Layout::kGroup;
    return fragments[own / Layout::kLaneRows][own_column / kEach]
                    [Layout::value_at(own % Layout::kLaneRows, own_column % kEach)];
  }

  // Replaces each value by function(value, own, column).
  template <class Function>
  CKT_DEVICE void update(const Lane& lane, Function function) {
    const int first_column = Layout::column(Layout::member(lane.index), 0);
    CKT_UNROLL
    for (int m = 0; m < kFragmentsM; ++m) {
      CKT_UNROLL
      for (int n = 0; n < kFragmentsN; ++n) {
        CKT_UNROLL
        for (int e = 0; e < Layout::kValues; ++e) {
          const int column = n * Layout::kSide + Layout::column(0, Layout::own_column(e));
          fragments[m][n][e] =
              function(float{fragments[m][n][e]}, m * Layout::kLaneRows + Layout::own_row(e),
                       first_column + column);
        }
      }
    }
  }

  // Of the lane's part of a row. Layout::row_maximum and row_sum give the whole row's.
  CKT_DEVICE float own_maximum(int own) const {
    float maximum = at(own, 0);
    CKT_UNROLL
    for (int j = 1; j < kOwnColumns; ++j) maximum = __builtin_fmaxf(maximum, at(own, j));
    return maximum;
  }
  CKT_DEVICE float own_sum(int own) const {
    float sum = at(own, 0);
    CKT_UNROLL
    for (int j = 1; j < kOwnColumns; ++j) sum += at(own, j);
    return sum;
  }

  // Calls visit(fragment, m, n), which may change the fragment, for long code that is seldom run.
  // A rolled loop cannot index registers, so the fragments file past the first place.
  template <class Visit>
  CKT_DEVICE void for_each_fragment_rolled(Visit visit) {
    CKT_UNROLL
    for (int m = 0; m < kFragmentsM; ++m) {
      CKT_KEEP_ROLLED
      for (int n = 0; n < kFragmentsN; ++n) {
        Fragment first = fragments[m][0];
        visit(first, m, n);
        CKT_UNROLL
        for (int i = 1; i < kFragmentsN; ++i) fragments[m][i - 1] = fragments[m][i];
        fragments[m][kFragmentsN - 1] = first;
      }
    }
  }
};

// Where the values of one fragment of scores lie, for math/scores.hpp. Its rows are queries and its
// columns keys, or, if kRowsAreKeys, the other way round.
template <class Layout, bool kRowsAreKeys = false>
struct Places {
  int heads[Layout::kLaneRows];
  int rows[Layout::kLaneRows];  // Positions in the sequence.
  int first_column;             // The position of the lane's first.

  // For a fragment of one head, that starts at these positions.
  CKT_DEVICE static Places of(const Lane& lane, int head, int first_row, int first_column) {
    Places places;
    CKT_UNROLL
    for (int own = 0; own < Layout::kLaneRows; ++own) {
      places.heads[own] = head;
      places.rows[own] = first_row + Layout::row(lane.index, own);
    }
    places.first_column = first_column + Layout::column(Layout::member(lane.index), 0);
    return places;
  }

  CKT_DEVICE int row(int e) const { return rows[Layout::own_row(e)]; }
  CKT_DEVICE int column(int e) const {
    return first_column + Layout::column(0, Layout::own_column(e));
  }
  CKT_DEVICE int head(int e) const { return heads[Layout::own_row(e)]; }
  CKT_DEVICE int query(int e) const { return kRowsAreKeys ? column(e) : row(e); }
  CKT_DEVICE int key(int e) const { return kRowsAreKeys ? row(e) : column(e); }
};

}  // namespace ckt::wave
