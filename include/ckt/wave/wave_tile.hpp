// A wave's share of the block's tile: its sums, and the products that feed them from LDS.
#pragma once

#include "ckt/wave/config.hpp"

namespace ckt::wave {

template <class Config>
class WaveTile {
  using S = Shape<Config>;
  using Unit = typename S::Unit;
  static constexpr int kPieceBytes = smaller(Unit::kBytes, kVectorBytes);
  static constexpr int kPieces = Unit::kBytes / kPieceBytes;
  using Operand = arch::Words<Unit::kBytes>;

 public:
  // One warp_tile_k of depth, in registers.
  struct Slice {
    Operand a[S::kFragmentsM][Unit::kRowsA];
    Operand b[S::kFragmentsN][Unit::kRowsB];
  };
  static constexpr int kReadsPerSlice =
      (S::kFragmentsM * Unit::kRowsA + S::kFragmentsN * Unit::kRowsB) * kPieces;
  static constexpr int kFragments = S::kFragmentsM * S::kFragmentsN;
  static constexpr int kProductsPerSlice = kFragments * Unit::kInstructions;

  Lane lane;
  int first_row = lane.wave / Config::wave_n * (Config::tile_m / Config::wave_m);
  int first_column = lane.wave % Config::wave_n * (Config::tile_n / Config::wave_n);
  arch::Vector<float, Unit::kValues> sums[S::kFragmentsM][S::kFragmentsN] = {};

  CKT_DEVICE void read(Slice& slice, arch::Lds lds, uint32_t stage, int index) const {
    const uint32_t byte =
        index * (S::kRowBytes / S::kSlices) + Unit::k_group(lane.index) * Unit::kBytes;
    CKT_UNROLL
    for (int m = 0; m < S::kFragmentsM; ++m) {
      const uint32_t fragment = stage + (first_row + m * S::kFragment) * S::kRowBytes;
      CKT_UNROLL
      for (int i = 0; i < Unit::kRowsA; ++i) {
        slice.a[m][i] = read_row(lds, fragment, Unit::a_row(lane.index, i), byte);
      }
    }
    CKT_UNROLL
    for (int n = 0; n < S::kFragmentsN; ++n) {
      const uint32_t fragment =
          stage + S::kOffsetOfB + (first_column + n * S::kFragment) * S::kRowBytes;
      CKT_UNROLL
      for (int i = 0; i < Unit::kRowsB; ++i) {
        slice.b[n][i] = read_row(lds, fragment, Unit::b_row(lane.index, i), byte);
      }
    }
  }

  // For the result's fragments from `begin` to `end`, counted row by row.
  CKT_DEVICE void multiply(const Slice& slice, int begin = 0, int end = kFragments) {
    CKT_UNROLL
    for (int fragment = begin; fragment < end; ++fragment) {
      const int m = fragment / S::kFragmentsN;
      const int n = fragment % S::kFragmentsN;
      Unit::multiply(slice.a[m], slice.b[n], sums[m][n]);
    }
  }

 private:
  CKT_DEVICE static Operand read_row(arch::Lds lds, uint32_t fragment, int row, uint32_t byte) {
    Operand operand;
    CKT_UNROLL
    for (int p = 0; p < kPieces; ++p) {
      const auto piece =
          arch::lds_load<kPieceBytes>(lds, fragment + S::Rows::offset(row, byte + p * kPieceBytes));
      CKT_UNROLL
      for (int i = 0; i < kPieceBytes / 4; ++i) operand[p * (kPieceBytes / 4) + i] = piece[i];
    }
    return operand;
  }
};

}  // namespace ckt::wave
