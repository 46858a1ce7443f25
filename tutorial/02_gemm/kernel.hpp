// C = A x B^T in fp16 with fp32 sums, where A is M x K and B is N x K.
//
// A block makes one tile of C. At each step along K its threads copy a tile of A and one of B from
// global memory, through registers, to LDS. Each wave then reads the rows that it needs from there,
// and multiplies them into its part of the sums.
#pragma once

#include "../tiles/block_order.hpp"
#include "../tiles/block_tile.hpp"
#include "../tiles/wave_sums.hpp"
#include "letters.hpp"

namespace tutorial {

struct BasicGemmParams {
  MatrixView<Half> a, b, c;
  TileGrid grid;
};

template <class Letter>
struct Gemm {
  using Params = BasicGemmParams;
  static constexpr int kThreads = 256;
  static constexpr int kTileM = Letter::tile_m, kTileN = Letter::tile_n, kTileK = Letter::tile_k;

  // RDNA and NVIDIA have fragments of 16 x 16 only, at least 16 deep.
  static constexpr int kSide = kIsCdna ? Letter::warp_tile : 16;
  static constexpr int kSlice = larger(Letter::warp_tile_k, kIsCdna ? 8 : 16);
  using Unit = arch::MatrixUnit<Half, Half, kSide, kSlice>;

  // A wave's part of the tile. Where a wave has 32 lanes, twice as many share the rows.
  static constexpr int kWaveRows = kTileM / (kThreads / arch::kWaveSize / Letter::wave_n);
  static constexpr int kWaveColumns = kTileN / Letter::wave_n;
  using Sums = WaveSums<kSide, kWaveRows, kWaveColumns>;

  using TileA = BlockTile<kTileM, kTileK, kThreads>;
  using TileB = BlockTile<kTileN, kTileK, kThreads>;
  using LdsA = LdsTile<Letter::layout, kTileM, kTileK, kSide>;
  using LdsB = LdsTile<Letter::layout, kTileN, kTileK, kSide>;
  static constexpr BlockShape kShape = {kThreads, LdsA::kBytes + LdsB::kBytes, kTileM, kTileN};

  CKT_DEVICE static void run(const Params& params, arch::Lds lds) {
    const wave::Lane lane = this_lane();
    const map::Tile place = params.grid.tile_of<Letter::is_cache_aware>(arch::block_index());
    const int first_m = place.row * kTileM, first_n = place.column * kTileN;
    const int wave_m = lane.wave / Letter::wave_n * kWaveRows;
    const int wave_n = lane.wave % Letter::wave_n * kWaveColumns;

    TileA a;
    TileB b;
    const LdsA lds_a{lds, 0};
    const LdsB lds_b{lds, LdsA::kBytes};
    Sums sums;
    const auto load = [&](int k) {
      a.load(params.a, first_m, k);
      b.load(params.b, first_n, k);
    };

    if (Letter::prefetches) load(0);
    CKT_KEEP_ROLLED
    for (int k = 0; k < params.a.columns; k += kTileK) {
      if (!Letter::prefetches) load(k);
      a.write_to(lds_a);
      b.write_to(lds_b);
      arch::block_barrier();  // Each wave reads what others wrote.

      // The registers are free again. Past the end of K this loads nothing.
      if (Letter::prefetches) load(k + kTileK);
      multiply(lane.index, lds_a, wave_m, lds_b, wave_n, sums);
      if (Letter::schedules) schedule();
      arch::block_barrier();  // No wave may overwrite what another has yet to read.
    }
    store(lane, sums, params.c, first_m + wave_m, first_n + wave_n);
  }

  // One step. A fragment of A is read once, and meets every fragment of B.
  CKT_DEVICE static void multiply(int lane, const LdsA& lds_a, int first_m, const LdsB& lds_b,
                                  int first_n, Sums& sums) {
    CKT_UNROLL
    for (int k = 0; k < kTileK; k += kSlice) {
      arch::Words<Unit::kBytes> a[Sums::kFragmentsM][Unit::kRowsA];
      arch::Words<Unit::kBytes> b[Sums::kFragmentsN][Unit::kRowsB];
      read(lane, lds_a, first_m, k, a);
      read(lane, lds_b, first_n, k, b);
      CKT_UNROLL
      for (int m = 0; m < Sums::kFragmentsM; ++m) {
        CKT_UNROLL
        for (int n = 0; n < Sums::kFragmentsN; ++n) {
          Unit::multiply(a[m], b[n], sums.fragments[m][n]);
        }
      }
    }
  }

  // A lane holds part of one row of each fragment; on NVIDIA, of two. B is spread as A is.
  template <class Lds, int kFragments, int kRows>
  CKT_DEVICE static void read(int lane, const Lds& tile, int first_row, int k,
                              arch::Words<Unit::kBytes> (&fragments)[kFragments][kRows]) {
    CKT_UNROLL
    for (int f = 0; f < kFragments; ++f) {
      const Lds rows = tile.rows_from(first_row + f * kSide);
      CKT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        fragments[f][i] = rows.template operand<Unit>(lane, Unit::a_row(lane, i), k);
      }
    }
  }

  // The order of the instructions since the last barrier. Only the first slice's reads come before
  // any product. The second's, and the global loads, are dealt out among the first's products.
  CKT_DEVICE static void schedule() {
    constexpr int kReads = Sums::kFragmentsM + Sums::kFragmentsN;  // Of one slice.
    constexpr int kProducts = Sums::kFragmentsM * Sums::kFragmentsN * Unit::kInstructions;
    constexpr int kLoads = TileA::kVectors + TileB::kVectors;
    arch::schedule_next<arch::Unit::lds_load, kReads>();
    CKT_UNROLL
    for (int turn = 0; turn < kReads; ++turn) {
      arch::schedule_next<arch::Unit::global_load, ceil_div(kLoads, kReads)>();
      arch::schedule_next<arch::Unit::matrix, kProducts / kReads / 2>();
      arch::schedule_next<arch::Unit::lds_load, 1>();
      arch::schedule_next<arch::Unit::matrix, kProducts / kReads / 2>();
    }
    arch::schedule_next<arch::Unit::matrix, kProducts>();
    arch::schedule_fence();
  }
};

}  // namespace tutorial
