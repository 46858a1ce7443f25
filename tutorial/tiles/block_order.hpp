// Which tile of the result a block computes.
#pragma once

#include "ckt/map/tile_order.hpp"
#include "matrix_view.hpp"

namespace tutorial {

struct TileGrid {
  // An MI300X deals blocks in turn to its 8 dies, and each die has its own L2 cache.
  static constexpr uint32_t kDies = 8;
  static constexpr uint32_t kBandRows = 4;

  uint32_t columns;
  map::TileOrder order;

  static constexpr TileGrid of(uint32_t rows, uint32_t columns) {
    return {columns, map::TileOrder::of(rows, columns, kBandRows, kDies)};
  }

  // Row by row; or so that each die gets tiles that are close together, and so share operands.
  template <bool kCacheAware = false>
  CKT_INLINE constexpr map::Tile tile_of(uint32_t block) const {
    return kCacheAware ? order.tile(block) : map::Tile{block / columns, block % columns};
  }
};

}  // namespace tutorial
