// Which output tile each worker takes, chosen so that workers that share a cache share operands.
#pragma once

#include "ckt/core/fast_divisor.hpp"

namespace ckt::map {

struct Tile {
  uint32_t row;
  uint32_t column;
};

// Tiles are walked column by column within bands of rows, so that those in flight form a block.
// The hardware deals workers to its dies in turn; that is undone, so that each die, with its own
// L2 cache, gets one stretch of the walk. Holds fewer than 2^31 tiles.
struct TileOrder {
  uint32_t tiles = 0;
  uint32_t tiles_per_die = 0;
  uint32_t dies_with_one_more = 0;
  uint32_t whole_bands = 0;
  FastDivisor dies;
  FastDivisor band_tiles;
  FastDivisor band_rows;
  FastDivisor last_band_rows;

  static constexpr TileOrder of(uint32_t rows, uint32_t columns, uint32_t band_rows,
                                uint32_t dies) {
    band_rows = smaller(band_rows, rows);
    const uint32_t tiles = rows * columns;
    return {.tiles = tiles,
            .tiles_per_die = tiles / dies,
            .dies_with_one_more = tiles % dies,
            .whole_bands = rows / band_rows,
            .dies = FastDivisor::of(dies),
            .band_tiles = FastDivisor::of(band_rows * columns),
            .band_rows = FastDivisor::of(band_rows),
            .last_band_rows = FastDivisor::of(larger(rows % band_rows, 1u))};
  }

  CKT_INLINE constexpr Tile tile(uint32_t worker) const {
    const uint32_t turn = dies.quotient(worker);
    const uint32_t die = worker - turn * dies.divisor;
    const uint32_t position = die * tiles_per_die + smaller(die, dies_with_one_more) + turn;

    const uint32_t band = band_tiles.quotient(position);
    const uint32_t in_band = position - band * band_tiles.divisor;
    const bool whole = band < whole_bands;
    const uint32_t column = whole ? band_rows.quotient(in_band) : last_band_rows.quotient(in_band);
    const uint32_t rows = whole ? band_rows.divisor : last_band_rows.divisor;
    return {band * band_rows.divisor + in_band - column * rows, column};
  }
};

}  // namespace ckt::map
