// The right operand of a product, which a block's waves share in LDS.
#pragma once

#include "ckt/wave/attention/lane_layout.hpp"

namespace ckt::wave {

// A row for each column of the product. The depth is cut into panels of 64 bytes, one after the
// other, so that it need be no power of two and a lane's reads differ by constants.
template <class Layout, int kRows, int kDepth>
struct LdsTile {
  using Panels = RowPanels<kRows>;
  static constexpr uint32_t kRowBytes = kDepth * sizeof(typename Layout::Element);
  static constexpr uint32_t kBytes = kRows * kRowBytes;
  static_assert(kRowBytes % Panels::kPanelWidth == 0 && kRows % Layout::kSide == 0);

  arch::Lds lds;
  uint32_t base;  // A multiple of 128.

  CKT_INLINE static constexpr uint32_t offset(uint32_t row, uint32_t byte) {
    return Panels::offset(row, byte);
  }
  CKT_INLINE static constexpr uint32_t moved(uint32_t from, uint32_t row, uint32_t byte) {
    return Panels::moved(from, row, byte);
  }
};

}  // namespace ckt::wave
