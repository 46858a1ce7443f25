// Where a tile's bytes lie in LDS if it is transposed, on the way in or on the way out.
//
// Both layouts are linear in the bits of a place. moved(offset(r, b), row, byte) is
// offset(r + row, b + byte) if no sum carries within 64 rows or a panel. With a constant `row` and
// `byte`, most of it is then an immediate.
#pragma once

#include "ckt/core/basics.hpp"

namespace ckt::wave {

// kRows rows, whose depth is cut into panels of 64 bytes, one after the other.
template <int kRows, bool kSwizzlesBy64Rows = false>
struct RowPanels {
  static constexpr uint32_t kPanelWidth = 64;

  // Each bit of the row flips some of the three bits that place a vector in the 128 bytes of the
  // banks. Under these masks no unit's reads conflict, nor do plain or transposing stores. Those of
  // 8-bit elements span 64 rows.
  CKT_INLINE static constexpr uint32_t offset(uint32_t row, uint32_t byte) {
    uint32_t flips = (row >> 1 & 3) ^ (row >> 3 & 1) * 7 ^ (row >> 4 & 1) * 4;
    if constexpr (kSwizzlesBy64Rows) flips ^= (row >> 5 & 1) * 2;
    return byte / kPanelWidth * (kRows * kPanelWidth) +
           ((row * kPanelWidth + byte % kPanelWidth) ^ flips * kVectorBytes);
  }

  CKT_INLINE static constexpr uint32_t moved(uint32_t from, uint32_t row, uint32_t byte) {
    const uint32_t step = offset(row, byte);
    return (from ^ step % 128) + step / 128 * 128;
  }
};

// 16-bit elements as they lie in memory, for arch::lds_load_transposed: a panel has 64 rows, and a
// line of them for each depth. `byte` counts along the depth, as in the other layouts.
template <int kDepth>
struct DepthPanels {
  static constexpr uint32_t kPanelRows = 64;
  static constexpr uint32_t kLineBytes = 2 * kPanelRows;

  // Its own inverse. Half a wave reads 32 bytes of eight lines, or 64 of four, and so fills the
  // 256 bytes of the banks once.
  CKT_INLINE static constexpr uint32_t permute(uint32_t depth, uint32_t byte_of_line) {
    return byte_of_line ^ (depth >> 1 & 1) * 64 ^ ((depth >> 2 ^ depth >> 3) & 1) * 32;
  }

  CKT_INLINE static constexpr uint32_t offset(uint32_t row, uint32_t byte) {
    return (row / kPanelRows * kDepth + byte / 2) * kLineBytes +
           permute(byte / 2, row % kPanelRows * 2);
  }

  CKT_INLINE static constexpr uint32_t moved(uint32_t from, uint32_t row, uint32_t byte) {
    const uint32_t step = offset(row, byte);
    return (from ^ step % kLineBytes) + step / kLineBytes * kLineBytes;
  }
};

}  // namespace ckt::wave
