// The right operand of a product, which a block's waves share in LDS.
#pragma once

#include "ckt/wave/attention/lane_layout.hpp"

namespace ckt::wave {

// A row for each column of the product. The depth is cut into panels of 64 bytes, one after the
// other, so that it need be no power of two and a lane's reads differ by constants.
template <class Layout, int kRows, int kDepth>
struct LdsTile {
  static constexpr uint32_t kPanelWidth = 64;
  static constexpr uint32_t kRowBytes = kDepth * sizeof(typename Layout::Element);
  static constexpr uint32_t kBytes = kRows * kRowBytes;
  static_assert(kRowBytes % kPanelWidth == 0 && kRows % Layout::kSide == 0);

  arch::Lds lds;
  uint32_t base;  // A multiple of 128.

  // Each bit of the row flips some of the three bits that place a vector in the 128 bytes of the
  // banks. Under these masks no unit's reads conflict, nor do plain or transposing stores.
  CKT_INLINE static constexpr uint32_t offset(uint32_t row, uint32_t byte) {
    const uint32_t flips = (row >> 1 & 3) ^ (row >> 3 & 1) * 7 ^ (row >> 4 & 1) * 4;
    return byte / kPanelWidth * (kRows * kPanelWidth) +
           ((row * kPanelWidth + byte % kPanelWidth) ^ flips * kVectorBytes);
  }

  // offset(r ^ row, b ^ byte), given offset(r, b), where the bits that pick the panel and the pair
  // of rows are not set in both. With constant `row` and `byte`, most of it is an immediate.
  CKT_INLINE static constexpr uint32_t moved(uint32_t from, uint32_t row, uint32_t byte) {
    const uint32_t step = offset(row, byte);
    return (from ^ step % 128) + step / 128 * 128;
  }
};

}  // namespace ckt::wave
