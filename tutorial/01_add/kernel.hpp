// c = a + b again, by tiles: a block takes a rectangle, and a thread moves 16 bytes at a time.
#pragma once

#include "../tiles/block_order.hpp"
#include "../tiles/block_tile.hpp"

namespace tutorial {

struct Add {
  static constexpr int kThreads = 256, kRows = 16, kColumns = 256;
  static constexpr BlockShape kShape = {
      .threads = kThreads, .lds_bytes = 0, .tile_rows = kRows, .tile_columns = kColumns};
  using Tile = BlockTile<kRows, kColumns, kThreads>;

  struct Params {
    MatrixView<Half> a, b, c;
    TileGrid grid;
  };

  CKT_DEVICE static void run(const Params& params, arch::Lds) {
    const map::Tile place = params.grid.tile_of(arch::block_index());
    const int first_row = place.row * kRows, first_column = place.column * kColumns;

    Tile a, b, c;
    a.load(params.a, first_row, first_column);
    b.load(params.b, first_row, first_column);
    // The three tiles are spread alike, so a thread needs nothing of another's.
    CKT_UNROLL
    for (int i = 0; i < Tile::kVectors; ++i) c.vectors[i] = add(a.vectors[i], b.vectors[i]);
    c.store(params.c, first_row, first_column);
  }

  CKT_DEVICE static arch::Words<kVectorBytes> add(arch::Words<kVectorBytes> a,
                                                  arch::Words<kVectorBytes> b) {
    const auto x = bit_cast<Array<Half, kVector>>(a), y = bit_cast<Array<Half, kVector>>(b);
    Array<Half, kVector> sums;
    CKT_UNROLL
    for (int e = 0; e < kVector; ++e) {
      sums[e] = arch::from_float<Half>(arch::to_float(x[e]) + arch::to_float(y[e]));
    }
    return bit_cast<arch::Words<kVectorBytes>>(sums);
  }
};

}  // namespace tutorial
