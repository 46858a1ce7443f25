// The two products with a PanelTile: along its rows, and down its columns.
#pragma once

#include "ckt/arch/transposed.hpp"
#include "ckt/math/runs.hpp"
#include "ckt/wave/attention/panel_tile.hpp"
#include "ckt/wave/attention/product.hpp"

namespace ckt::wave {

namespace detail {

// As Array, but with its elements' own alignment.
template <class T, int N>
struct Bundle {
  T values[N];
  CKT_DEVICE T& operator[](int index) { return values[index]; }
  CKT_DEVICE const T& operator[](int index) const { return values[index]; }
};

// Runs multiply(i, read(i)) for each i below kCount, with the reads kAhead in advance. Near its
// limit of registers the compiler would put off each read until its use, and then wait for it.
template <int kCount, int kAhead, class Read, class Multiply>
CKT_DEVICE void read_ahead(Read read, Multiply multiply) {
  decltype(read(0)) ring[kAhead + 1];
  CKT_UNROLL
  for (int i = -kAhead; i < kCount; ++i) {
    if (i + kAhead < kCount) ring[(i + kAhead) % (kAhead + 1)] = read(i + kAhead);
    if constexpr (arch::kWaveSize == 64 && kAhead > 0) arch::schedule_fence();
    if (i >= 0) multiply(i, ring[i % (kAhead + 1)]);
    // Narrow waves have no registers for all the reads that the compiler would start.
    if constexpr (arch::kWaveSize == 32) arch::schedule_fence();
  }
}

// An operand as the unit takes it: in steps, of which FMA needs one for each member of a slice.
template <class Layout>
struct UnitSteps {
  using Unit = typename Layout::Unit;
  using Words = arch::Words<Unit::kBytes>;
  static constexpr int kPerSlice = Layout::kUsesFma ? Layout::kGroup : 1;
  static constexpr int kVectors = Unit::kBytes / kVectorBytes;

  template <int kMember = 0, class Whole>
  CKT_DEVICE static auto of(const Lane& lane, const Whole& operand, int step) {
    if constexpr (kMember + 1 < kPerSlice) {
      if (step % kPerSlice != kMember) return of<kMember + 1>(lane, operand, step);
    }
    Bundle<Words, Whole::kOwnRows> rows;
    CKT_UNROLL
    for (int own = 0; own < Whole::kOwnRows; ++own) {
      rows[own] = gathered<Layout, kMember>(operand.vectors[step / kPerSlice][own],
                                            Layout::member(lane.index));
    }
    return rows;
  }
};

}  // namespace detail

// sums += operand x tile, transposed, for an operand that was loaded.
template <class Layout, int kRows, int kTileRows, int kDepth, int kPanelColumns>
CKT_DEVICE void multiply_add(const Lane& lane, Sums<Layout, kRows, kTileRows>& sums,
                             const Operand<Layout, kRows, kDepth>& operand,
                             const PanelTile<Layout, kTileRows, kPanelColumns>& tile) {
  using Steps = detail::UnitSteps<Layout>;
  using Unit = typename Layout::Unit;
  constexpr int kAcross = kTileRows / Layout::kSide;
  constexpr int kLines = kAcross * Unit::kRowsB;
  const uint32_t first =
      tile.offset(Unit::b_row(lane.index, 0),
                  Steps::kVectors == 1 ? Layout::member(lane.index) * kVectorBytes : 0);
  const auto read = [&](int step) {
    detail::Bundle<typename Steps::Words, kLines> lines;
    CKT_UNROLL
    for (int x = 0; x < kLines * Steps::kVectors; ++x) {
      const int line = x / Steps::kVectors, v = x % Steps::kVectors;
      const int row = line / Unit::kRowsB * Layout::kSide + Unit::b_row(0, line % Unit::kRowsB);
      const int byte = (step * Layout::kGroup / Steps::kPerSlice + v) * kVectorBytes;
      const auto vector = arch::lds_load<16>(tile.lds, tile.base + tile.moved(first, row, byte));
      CKT_UNROLL
      for (int word = 0; word < 4; ++word) lines[line][4 * v + word] = vector[word];
    }
    return lines;
  };
  const auto multiply = [&](int step, const auto& lines) {
    const auto rows = Steps::of(lane, operand, step);
    CKT_UNROLL
    for (int x = 0; x < kRows / Layout::kSide * kAcross; ++x) {
      const int m = x / kAcross, n = x % kAcross;
      Unit::multiply(&rows[m * Layout::kLaneRows], &lines[n * Unit::kRowsB], sums.fragments[m][n]);
    }
  };
  constexpr int kAhead = arch::kWaveSize == 64 ? 2 : 1;
  detail::read_ahead<kDepth / Layout::kSlice * Steps::kPerSlice, kAhead>(read, multiply);
}

// sums += operand x tile, for an operand that was made of sums, through CDNA4's transposing reads.
template <class Layout, int kRows, int kColumns, int kDepth, int kPanelColumns>
CKT_DEVICE void multiply_add_down(const Lane& lane, Sums<Layout, kRows, kColumns>& sums,
                                  const Operand<Layout, kRows, kDepth>& operand,
                                  const PanelTile<Layout, kDepth, kPanelColumns>& tile) {
  static_assert(sizeof(typename Layout::Element) == 2 && Layout::kRun == 4);
  constexpr int kAcross = kColumns / Layout::kSide;
  const int column = Layout::Unit::b_row(lane.index, 0);
  uint32_t first =
      tile.base + tile.offset(Layout::column(Layout::member(lane.index), 0) + column % 16 / 4,
                              (column / 16 * 16 + column % 4 * 4) * 2);
  arch::compute_now(first);  // Or no part of a read's address becomes an immediate.
  const auto read = [&](int index) {
    return arch::load_transposed<kVectorBytes>(tile.lds, [&](int half) {
      const int row = Layout::column_at_depth(index / kAcross * Layout::kSlice + 4 * half);
      return tile.moved(first, row, index % kAcross * Layout::kSide * 2);
    });
  };
  const auto multiply = [&](int index, const arch::Words<16>& columns) {
    CKT_UNROLL
    for (int m = 0; m < kRows / Layout::kSide; ++m) {
      Layout::Unit::multiply(&operand.vectors[index / kAcross][m], &columns,
                             sums.fragments[m][index % kAcross]);
    }
  };
  // As far as keeps the matrix unit busy for equally long.
  constexpr int kAhead = kRows == 16 ? 6 : 3;
  detail::read_ahead<kDepth / Layout::kSlice * kAcross, kAhead>(read, multiply);
}

// Sums of operand x tile, for operands that were made of sums. A lane reads neighbouring columns
// at once and gives one to each of a panel's fragments, whose columns therefore take turns.
// With kReadsTranspose, each fragment is read by itself.
template <class Layout, int kRows, int kColumns, int kPanelColumns, bool kReadsTranspose>
class ColumnSums {
  using T = typename Layout::Element;
  using Unit = typename Layout::Unit;
  using Steps = detail::UnitSteps<Layout>;
  using Result = Sums<Layout, kRows, kColumns>;
  static constexpr int kPanels = kColumns / kPanelColumns;
  static constexpr int kTurns = kReadsTranspose ? 1 : kPanelColumns / Layout::kSide;
  static constexpr int kReadBytes = kTurns * sizeof(T);

 public:
  template <int kAhead, int kDepth>
    requires kReadsTranspose
  CKT_DEVICE void add(const Lane& lane, const Operand<Layout, kRows, kDepth>& operand,
                      const PanelTile<Layout, kDepth, kPanelColumns>& tile) {
    multiply_add_down(lane, sums_, operand, tile);
  }

  // A lane reads a patch, which is one step deep and one panel wide, kAhead patches in advance.
  template <int kAhead, int kDepth>
    requires(!kReadsTranspose)
  CKT_DEVICE void add(const Lane& lane, const Operand<Layout, kRows, kDepth>& operand,
                      const PanelTile<Layout, kDepth, kPanelColumns>& tile) {
    constexpr int kDepths = Unit::kBytes / sizeof(T);
    const auto read = [&](int index) {
      const int step = index / kPanels, panel = index % kPanels;
      const int member = Layout::member(lane.index) ^ step % Steps::kPerSlice;
      const uint32_t first =
          tile.offset(Layout::column_at_depth(Steps::kVectors == 1 ? member * Layout::kVector : 0),
                      Unit::b_row(lane.index, 0) * kReadBytes);
      detail::Bundle<arch::Words<kReadBytes>, Unit::kRowsB * kDepths> patch;
      CKT_UNROLL
      for (int x = 0; x < Unit::kRowsB * kDepths; ++x) {
        const int depth = step / Steps::kPerSlice * Layout::kSlice + x % kDepths;
        const uint32_t byte = panel * tile.kPanelWidth + Unit::b_row(0, x / kDepths) * kReadBytes;
        patch[x] = arch::lds_load<kReadBytes>(
            tile.lds, tile.base + tile.moved(first, Layout::column_at_depth(depth), byte));
      }
      return patch;
    };
    detail::Bundle<typename Steps::Words, Result::kOwnRows> rows;
    const auto multiply = [&](int index, const auto& patch) {
      const int panel = index % kPanels;
      if (panel == 0) rows = Steps::of(lane, operand, index / kPanels);
      CKT_UNROLL
      for (int turn = 0; turn < kTurns; ++turn) {
        typename Steps::Words columns[Unit::kRowsB];
        CKT_UNROLL
        for (int x = 0; x < Unit::kRowsB * Unit::kBytes / 4; ++x) {
          const int i = x / (Unit::kBytes / 4), word = x % (Unit::kBytes / 4);
          columns[i][word] = word_of_column<T>(&patch[i * kDepths], turn, word);
        }
        CKT_UNROLL
        for (int m = 0; m < Result::kFragmentsM; ++m) {
          Unit::multiply(&rows[m * Layout::kLaneRows], columns,
                         sums_.fragments[m][panel * kTurns + turn]);
        }
      }
    };
    detail::read_ahead<kDepth / Layout::kSlice * Steps::kPerSlice * kPanels, kAhead>(read,
                                                                                     multiply);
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
      const int column = first + panel * (kTurns * Layout::kSide) +
                         Layout::column(0, within / kTurns) * kTurns + within % kTurns;
      if (is_dense && column + kRun <= columns) {
        math::store_run(row + column, 1, kRun, true, run);
      } else {
        store_slowly(row + column * stride, stride, smaller(columns - column, kRun), run);
      }
    }
  }

 private:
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
