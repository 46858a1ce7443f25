// sums += operand x tile, transposed: the one product of which attention's passes are made.
#pragma once

#include "ckt/wave/attention/lds_tile.hpp"
#include "ckt/wave/attention/operand.hpp"

namespace ckt::wave {
namespace detail {

// Matrix units take a slice in one step of depth. FMA has a step for each member of the group.
template <class Layout>
inline constexpr int kStepsPerSlice = Layout::kUsesFma ? Layout::kGroup : 1;

// What the unit takes of the operand in step kStep of a slice: the lane's own vector, another
// member's, or on RDNA3 the whole group's.
template <class Layout, int kStep>
CKT_DEVICE arch::Words<Layout::Unit::kBytes> gathered(arch::Words<16> own, int member) {
  arch::Words<Layout::Unit::kBytes> words;
  CKT_UNROLL
  for (int i = 0; i < 4; ++i) {
    if constexpr (Layout::Unit::kBytes == kVectorBytes) {
      words[i] = Layout::template from_member<kStep>(own[i]);
    } else {
      const uint32_t other = Layout::template from_member<1>(own[i]);
      words[i] = member ? other : own[i];
      words[4 + i] = member ? own[i] : other;
    }
  }
  return words;
}

// The two sides of one step, as the unit takes them. Steps count from the start of the depth.
template <class Layout, int kRows>
struct LeftInputs {
  static constexpr int kOwnRows = kRows / Layout::kSide * Layout::kLaneRows;
  arch::Words<Layout::Unit::kBytes> rows[kOwnRows];

  template <int kStep = 0, int kDepth>
  CKT_DEVICE void gather(const Lane& lane, const Operand<Layout, kRows, kDepth>& operand,
                         int step) {
    if constexpr (kStep + 1 < kStepsPerSlice<Layout>) {
      if (step % kStepsPerSlice<Layout> != kStep) return gather<kStep + 1>(lane, operand, step);
    }
    CKT_UNROLL
    for (int own = 0; own < kOwnRows; ++own) {
      rows[own] = gathered<Layout, kStep>(operand.vectors[step / kStepsPerSlice<Layout>][own],
                                          Layout::member(lane.index));
    }
  }
};

template <class Layout>
struct RightInputs {
  using Unit = typename Layout::Unit;
  arch::Words<Unit::kBytes> rows[Unit::kRowsB];

  // Fragment n of those from `first_row`.
  template <class Tile>
  CKT_DEVICE void read(const Lane& lane, const Tile& tile, int first_row, int n, int step) {
    constexpr int kVectors = Unit::kBytes / kVectorBytes;
    const uint32_t first =
        Tile::offset(first_row + Unit::b_row(lane.index, 0),
                     kVectors == 1 ? Layout::member(lane.index) * kVectorBytes : 0);
    CKT_UNROLL
    for (int index = 0; index < Unit::kRowsB * kVectors; ++index) {
      const int i = index / kVectors, v = index % kVectors;
      const int byte = (step * Layout::kGroup / kStepsPerSlice<Layout> + v) * kVectorBytes;
      const auto vector = arch::lds_load<16>(
          tile.lds, tile.base + Tile::moved(first, n * Layout::kSide + Unit::b_row(0, i), byte));
      CKT_UNROLL
      for (int word = 0; word < 4; ++word) rows[i][4 * v + word] = vector[word];
    }
  }

  template <int kRows, class Result>
  CKT_DEVICE void multiply(const LeftInputs<Layout, kRows>& left, Result& sums, int n) const {
    CKT_UNROLL
    for (int m = 0; m < Result::kFragmentsM; ++m) {
      Unit::multiply(&left.rows[m * Layout::kLaneRows], rows, sums.fragments[m][n]);
    }
  }
};

// One slice, from step kStep on, in whatever order the compiler likes.
template <int kStep, class Result, class Layout, int kRows, int kDepth, class Tile>
CKT_DEVICE void multiply_slice(const Lane& lane, Result& sums,
                               const Operand<Layout, kRows, kDepth>& operand, const Tile& tile,
                               int first_row, int slice) {
  const int step = slice * kStepsPerSlice<Layout> + kStep;
  LeftInputs<Layout, kRows> left;
  left.template gather<kStep>(lane, operand, step);
  CKT_UNROLL
  for (int n = 0; n < Result::kFragmentsN; ++n) {
    RightInputs<Layout> right;
    right.read(lane, tile, first_row, n, step);
    right.multiply(left, sums, n);
  }
  if constexpr (kStep + 1 < kStepsPerSlice<Layout>) {
    multiply_slice<kStep + 1>(lane, sums, operand, tile, first_row, slice);
  }
}

// Fragments are read into a ring, well before their use: left alone, the compiler waits for each at
// once. It also refuses to unroll a very long loop, so a long product goes on in another call.
template <int kFirst, class Result, class Layout, int kRows, int kDepth, class Tile, int kRing>
CKT_DEVICE void multiply_from(const Lane& lane, Result& sums,
                              const Operand<Layout, kRows, kDepth>& operand, const Tile& tile,
                              int first_row, RightInputs<Layout> (&ring)[kRing]) {
  constexpr int kAcross = Result::kFragmentsN;
  constexpr int kReads = kDepth / Layout::kSlice * kStepsPerSlice<Layout> * kAcross;
  constexpr int kEnd = smaller(kFirst + round_up(32, kAcross), kReads);
  LeftInputs<Layout, kRows> left;
  CKT_UNROLL
  for (int use = kFirst ? kFirst : 1 - kRing; use < kEnd; ++use) {
    if (const int next = use + kRing - 1; next < kReads) {
      ring[next % kRing].read(lane, tile, first_row, next % kAcross, next / kAcross);
    }
    if (use < 0) continue;
    if (use % kAcross == 0) left.gather(lane, operand, use / kAcross);
    arch::schedule_fence();
    ring[use % kRing].multiply(left, sums, use % kAcross);
    arch::schedule_fence();
  }
  if constexpr (kEnd < kReads) multiply_from<kEnd>(lane, sums, operand, tile, first_row, ring);
}

}  // namespace detail

// Where waves share out the tile's rows, each names its first: a multiple of kColumns.
template <class SumsLayout, class Layout, int kRows, int kColumns, int kDepth, int kTileRows>
CKT_DEVICE void multiply_add(const Lane& lane, Sums<SumsLayout, kRows, kColumns>& sums,
                             const Operand<Layout, kRows, kDepth>& operand,
                             const LdsTile<Layout, kTileRows, kDepth>& tile, int first_row = 0) {
  static_assert(SumsLayout::kSide == Layout::kSide && kTileRows % kColumns == 0);
  using Right = detail::RightInputs<Layout>;
  Right ring[64 / sizeof(Right)];  // 16 registers.
  detail::multiply_from<0>(lane, sums, operand, tile, first_row, ring);
}

}  // namespace ckt::wave
