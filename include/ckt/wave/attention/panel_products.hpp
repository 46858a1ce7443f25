// The two products with a PanelTile: along its rows, and down its columns.
#pragma once

#include "ckt/math/runs.hpp"
#include "ckt/wave/attention/panel_tile.hpp"
#include "ckt/wave/attention/product.hpp"

namespace ckt::wave {

// sums += operand x tile, transposed, for an operand that was loaded.
template <class Layout, int kRows, int kTileRows, int kDepth, int kPanelColumns>
CKT_DEVICE void multiply_add(const Lane& lane, Sums<Layout, kRows, kTileRows>& sums,
                             const Operand<Layout, kRows, kDepth>& operand,
                             const PanelTile<Layout, kTileRows, kPanelColumns>& tile) {
  CKT_UNROLL
  for (int slice = 0; slice < kDepth / Layout::kSlice; ++slice) {
    detail::multiply_slice<0>(lane, sums, operand, tile, 0, slice);
    // Narrow waves have no registers for all the reads that the compiler would start.
    if (arch::kWaveSize == 32 && (Layout::kUsesFma || slice % 2)) arch::schedule_fence();
  }
}

// Sums of operand x tile, for operands that were made of sums. A lane reads neighbouring columns
// at once and gives one to each of a panel's fragments, whose columns therefore take turns.
template <class Layout, int kRows, int kColumns, int kPanelColumns>
class ColumnSums {
  using T = typename Layout::Element;
  using Unit = typename Layout::Unit;
  using Result = Sums<Layout, kRows, kColumns>;
  static constexpr int kPanels = kColumns / kPanelColumns;
  static constexpr int kTurns = kPanelColumns / Layout::kSide;
  static constexpr int kReadBytes = kTurns * sizeof(T);

 public:
  template <int kDepth>
  CKT_DEVICE void add(const Lane& lane, const Operand<Layout, kRows, kDepth>& operand,
                      const PanelTile<Layout, kDepth, kPanelColumns>& tile) {
    CKT_UNROLL
    for (int slice = 0; slice < kDepth / Layout::kSlice; ++slice) {
      add_slice<0>(lane, operand, tile, slice);
    }
  }

  // Stores the first `columns` of the lane's `own`-th row times `factor`, or else zeros.
  CKT_DEVICE void store_row(const Lane& lane, int own, float factor, bool is_zero, T* row,
                            int64_t stride, int columns) const {
    // A turn of the lane's is kLong adjacent columns, stored in runs.
    constexpr int kLong = Layout::kRun * kTurns;
    constexpr int kRun = smaller(kLong, Layout::kVector);
    const bool is_dense = stride == 1 && reinterpret_cast<uintptr_t>(row) % (kRun * sizeof(T)) == 0;
    const int first = Layout::column(Layout::member(lane.index), 0) * kTurns;
    CKT_UNROLL
    for (int begin = 0; begin < Result::kOwnColumns; begin += kRun) {
      constexpr int kEach = Layout::kSide / Layout::kGroup;
      const int panel = begin / (kEach * kTurns), within = begin % (kEach * kTurns);
      Array<float, kRun> run;
      CKT_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const int fragment = panel * kTurns + (within + i) % kTurns;
        run[i] = is_zero ? 0.0f : factor * sums_.at(own, fragment * kEach + (within + i) / kTurns);
      }
      const int column = first + panel * kPanelColumns +
                         Layout::column(0, within / kTurns) * kTurns + within % kTurns;
      if (is_dense && column + kRun <= columns) {
        math::store_run(row + column, 1, kRun, true, run);
      } else {
        store_slowly(row + column * stride, stride, smaller(columns - column, kRun), run);
      }
    }
  }

 private:
  template <int kStep, class Weights, class Tile>
  CKT_DEVICE void add_slice(const Lane& lane, const Weights& operand, const Tile& tile, int slice) {
    constexpr int kDepths = Unit::kBytes / sizeof(T);
    const int member = Layout::member(lane.index);
    arch::Words<Unit::kBytes> a[Result::kOwnRows];
    CKT_UNROLL
    for (int own = 0; own < Result::kOwnRows; ++own) {
      a[own] = detail::gathered<Layout, kStep>(operand.vectors[slice][own], member);
    }
    const uint32_t first_depth = kDepths == Layout::kSlice ? 0 : (member ^ kStep) * Layout::kVector;
    const uint32_t first =
        Tile::offset(Layout::column_at_depth(first_depth), Unit::b_row(lane.index, 0) * kReadBytes);
    CKT_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      arch::Words<kReadBytes> patch[Unit::kRowsB][kDepths];
      CKT_UNROLL
      for (int read = 0; read < Unit::kRowsB * kDepths; ++read) {
        const int i = read / kDepths, depth = read % kDepths;
        const uint32_t row = Layout::column_at_depth(slice * Layout::kSlice + depth);
        const uint32_t byte = panel * Tile::kPanelWidth + Unit::b_row(0, i) * kReadBytes;
        patch[i][depth] =
            arch::lds_load<kReadBytes>(tile.lds, tile.base + Tile::moved(first, row, byte));
      }
      CKT_UNROLL
      for (int turn = 0; turn < kTurns; ++turn) {
        arch::Words<Unit::kBytes> b[Unit::kRowsB];
        CKT_UNROLL
        for (int word = 0; word < Unit::kRowsB * Unit::kBytes / 4; ++word) {
          const int i = word / (Unit::kBytes / 4), index = word % (Unit::kBytes / 4);
          b[i][index] = word_of_column<T>(patch[i], turn, index);
        }
        CKT_UNROLL
        for (int m = 0; m < Result::kFragmentsM; ++m) {
          Unit::multiply(&a[m * Layout::kLaneRows], b, sums_.fragments[m][panel * kTurns + turn]);
        }
      }
      if constexpr (arch::kWaveSize == 32) arch::schedule_fence();
    }
    if constexpr (Layout::kUsesFma && kStep + 1 < Layout::kGroup) {
      add_slice<kStep + 1>(lane, operand, tile, slice);
    }
  }

  // A rolled loop cannot index registers, so the values file past the first place.
  template <int N>
  CKT_DEVICE static void store_slowly(T* first, int64_t stride, int count, Array<float, N> run) {
    CKT_KEEP_ROLLED
    for (; count > 0; --count, first += stride) {
      arch::global_store(first, arch::from_float<T>(run[0]));
      CKT_UNROLL
      for (int i = 1; i < N; ++i) run[i - 1] = run[i];
    }
  }

  Result sums_;
};

}  // namespace ckt::wave
