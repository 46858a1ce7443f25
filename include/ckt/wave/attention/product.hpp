// sums += operand x tile, transposed: the one product of which attention's passes are made.
#pragma once

#include "ckt/wave/attention/lds_tile.hpp"
#include "ckt/wave/attention/operand.hpp"

namespace ckt::wave {
namespace detail {

// What the unit takes from a lane in step kStep of a slice. Matrix units take a slice in one step,
// and the lane's own vector; but RDNA3's takes the whole group's. FMA has a step for each member.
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

template <int kStep, class Result, class Layout, int kRows, int kDepth, class Tile>
CKT_DEVICE void multiply_slice(const Lane& lane, Result& sums,
                               const Operand<Layout, kRows, kDepth>& operand, const Tile& tile,
                               int first_row, int slice) {
  using Unit = typename Layout::Unit;
  constexpr int kVectors = Unit::kBytes / kVectorBytes;
  const int member = Layout::member(lane.index);
  arch::Words<Unit::kBytes> a[Result::kOwnRows];
  CKT_UNROLL
  for (int own = 0; own < Result::kOwnRows; ++own) {
    a[own] = gathered<Layout, kStep>(operand.vectors[slice][own], member);
  }
  const uint32_t first = Tile::offset(first_row + Unit::b_row(lane.index, 0),
                                      kVectors == 1 ? member * kVectorBytes : 0);
  CKT_UNROLL
  for (int n = 0; n < Result::kFragmentsN; ++n) {
    arch::Words<Unit::kBytes> b[Unit::kRowsB];
    CKT_UNROLL
    for (int read = 0; read < Unit::kRowsB * kVectors; ++read) {
      const int i = read / kVectors, v = read % kVectors;
      const auto vector = arch::lds_load<16>(
          tile.lds, tile.base + Tile::moved(first, n * Layout::kSide + Unit::b_row(0, i),
                                            (slice * Layout::kGroup + kStep + v) * kVectorBytes));
      CKT_UNROLL
      for (int word = 0; word < 4; ++word) b[i][4 * v + word] = vector[word];
    }
    CKT_UNROLL
    for (int m = 0; m < Result::kFragmentsM; ++m) {
      Unit::multiply(&a[m * Layout::kLaneRows], b, sums.fragments[m][n]);
    }
  }
  if constexpr (Layout::kUsesFma && kStep + 1 < Layout::kGroup) {
    multiply_slice<kStep + 1>(lane, sums, operand, tile, first_row, slice);
  }
}

}  // namespace detail

// Where waves share out the tile's rows, each names its first: a multiple of kColumns.
template <class SumsLayout, class Layout, int kRows, int kColumns, int kDepth, int kTileRows>
CKT_DEVICE void multiply_add(const Lane& lane, Sums<SumsLayout, kRows, kColumns>& sums,
                             const Operand<Layout, kRows, kDepth>& operand,
                             const LdsTile<Layout, kTileRows, kDepth>& tile, int first_row = 0) {
  static_assert(SumsLayout::kSide == Layout::kSide && kTileRows % kColumns == 0);
  CKT_UNROLL
  for (int slice = 0; slice < kDepth / Layout::kSlice; ++slice) {
    detail::multiply_slice<0>(lane, sums, operand, tile, first_row, slice);
  }
}

}  // namespace ckt::wave
