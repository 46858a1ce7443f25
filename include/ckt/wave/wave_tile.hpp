// A wave's share of the block's tile: its sums, and the products that feed them from LDS.
#pragma once

#include "ckt/arch/transposed.hpp"
#include "ckt/wave/config.hpp"

namespace ckt::wave {

template <class Config>
class WaveTile {
  using S = Shape<Config>;
  using Unit = typename S::Unit;
  using Operand = arch::Words<Unit::kBytes>;
  using LayoutOfA = typename S::template Layout<Config::tile_m, Config::contiguous_a>;
  using LayoutOfB = typename S::template Layout<Config::tile_n, Config::contiguous_b>;
  using Products = arch::Vector<SumOf<typename S::Element>, Unit::kValues>;

  template <Contiguous kContiguous>
  static constexpr int kReadsPerRow =
      S::kLoadsToLds && kContiguous == Contiguous::rows ? Unit::kBytes / 8 : S::kPieces;

 public:
  // One step's block scales, a's times b's, for each row that the lane has sums of.
  struct Factors {
    float of[S::kFragmentsM][Unit::kRowsA];
  };

  // One warp_tile_k of depth, in registers.
  struct Slice {
    Operand a[S::kFragmentsM][Unit::kRowsA];
    Operand b[S::kFragmentsN][Unit::kRowsB];
    Factors factors;  // With block scales, in a step's last slice.
  };
  static constexpr int kReadsPerSlice =
      S::kFragmentsM * Unit::kRowsA * kReadsPerRow<Config::contiguous_a> +
      S::kStagesB * S::kFragmentsN * Unit::kRowsB * kReadsPerRow<Config::contiguous_b>;
  static constexpr int kFragments = S::kFragmentsM * S::kFragmentsN;
  static constexpr int kProductsPerSlice = kFragments * Unit::kInstructions;

  Lane lane = Lane::afresh<S::kThreads>();
  arch::Vector<typename S::Sum, Unit::kValues> sums[S::kFragmentsM][S::kFragmentsN] = {};
  // Those of the step in each stage of LDS.
  Factors factors[Config::stages];

  // If B bypasses LDS, `pieces_of_b` are the step's, by slice, fragment, row and piece. The
  // template's arguments pick a part: A's fragments from kBegin to kEnd, and B's or none.
  template <int kBegin = 0, int kEnd = S::kFragmentsM, bool kReadsB = true>
  CKT_DEVICE void read(Slice& slice, arch::Lds lds, uint32_t stage, int index,
                       const arch::Words<16>* pieces_of_b = nullptr) const {
    const auto from_lds = [&](uint32_t fragment, int row) {
      return join([&](int piece) {
        const uint32_t byte = S::byte_of_piece(lane.index, index, piece);
        return arch::lds_load<S::kPieceBytes>(lds, fragment + S::Rows::offset(row, byte));
      });
    };
    CKT_UNROLL
    for (int m = kBegin; m < kEnd; ++m) {
      const uint32_t fragment = stage + (S::first_row(lane.wave) + m * S::kFragment) * S::kRowBytes;
      CKT_UNROLL
      for (int i = 0; i < Unit::kRowsA; ++i) {
        if constexpr (kSameType<LayoutOfA, typename S::Rows>) {
          slice.a[m][i] = from_lds(fragment, Unit::a_row(lane.index, i));
        } else {
          slice.a[m][i] =
              from_panels<LayoutOfA, S::kFragmentsM>(lds, stage, S::first_row(lane.wave), m, index);
        }
      }
    }
    CKT_UNROLL
    for (int n = 0; n < kReadsB * S::kFragmentsN; ++n) {
      const uint32_t fragment =
          stage + S::kOffsetOfB + (S::first_column(lane.wave) + n * S::kFragment) * S::kRowBytes;
      CKT_UNROLL
      for (int i = 0; i < Unit::kRowsB; ++i) {
        if constexpr (!kSameType<LayoutOfB, typename S::Rows>) {
          slice.b[n][i] = from_panels<LayoutOfB, S::kFragmentsN>(
              lds, stage + S::kOffsetOfB, S::first_column(lane.wave), n, index);
        } else if constexpr (S::kStagesB) {
          slice.b[n][i] = from_lds(fragment, Unit::b_row(lane.index, i));
        } else {
          const int first = ((index * S::kFragmentsN + n) * Unit::kRowsB + i) * S::kPieces;
          slice.b[n][i] = join([&](int piece) { return pieces_of_b[first + piece]; });
        }
      }
    }
    if (Config::block_scales && index == S::kSlices - 1) slice.factors = factors[stage != 0];
  }

  // Slice `index` of a step, for the result's fragments from `begin` to `end`, counted row by row.
  CKT_DEVICE void multiply(const Slice& slice, int index, int begin = 0, int end = kFragments) {
    CKT_UNROLL
    for (int fragment = begin; fragment < end; ++fragment) {
      const int m = fragment / S::kFragmentsN;
      const int n = fragment % S::kFragmentsN;
      if constexpr (Config::block_scales) {
        if (index == 0) unscaled_[m][n] = Products{};
        Unit::multiply(slice.a[m], slice.b[n], unscaled_[m][n]);
        if (index == S::kSlices - 1) add_scaled(slice.factors, m, n);
      } else {
        Unit::multiply(slice.a[m], slice.b[n], sums[m][n]);
      }
    }
    if (Config::block_scales && index == S::kSlices - 1) {
      CKT_UNROLL
      for (int fragment = begin; fragment < end; ++fragment) {
        settle(sums[fragment / S::kFragmentsN][fragment % S::kFragmentsN]);
      }
    }
  }

  // A main loop calls this before a branch of its own.
  CKT_DEVICE void finish_products() {
    CKT_UNROLL
    for (int fragment = 0; fragment < kFragments; ++fragment) {
      arch::multiply_now(sums[fragment / S::kFragmentsN][fragment % S::kFragmentsN]);
    }
  }

 private:
  // On CDNA: one of the kCount fragments that start at row `first` of the tile at `base`.
  template <class Layout, int kCount>
  CKT_DEVICE Operand from_panels(arch::Lds lds, uint32_t base, int first, int fragment,
                                 int slice) const {
    // Rows that may carry into the wave's first cannot be an immediate.
    constexpr int kRows = kCount * S::kFragment;
    const int far = kRows % 64 == 0 || 64 % kRows == 0 ? fragment * S::kFragment : 0;
    const int row = Unit::a_row(lane.index, 0);
    const uint32_t near = first + fragment * S::kFragment - far + row;
    const uint32_t own_byte = S::byte_of_piece(lane.index, 0, 0);
    return join([&](int piece) {
      const uint32_t byte = S::byte_of_piece(0, slice, piece);
      if constexpr (S::kLoadsToLds) {
        const uint32_t from =
            Layout::offset(near / 16 * 16 + row % 4 * 4, own_byte + row % 16 / 4 * 2);
        return arch::load_transposed<S::kPieceBytes>(
            lds, [&](int half) { return base + Layout::moved(from, far, byte + 8 * half); });
      } else {
        const uint32_t from = Layout::offset(near, own_byte);
        return arch::lds_load<S::kPieceBytes>(lds, base + Layout::moved(from, far, byte));
      }
    });
  }

  template <class PieceAt>
  CKT_DEVICE static Operand join(PieceAt piece_at) {
    constexpr int kWords = S::kPieceBytes / 4;
    Operand operand;
    CKT_UNROLL
    for (int p = 0; p < S::kPieces; ++p) {
      const auto piece = piece_at(p);
      CKT_UNROLL
      for (int i = 0; i < kWords; ++i) operand[p * kWords + i] = piece[i];
    }
    return operand;
  }

  CKT_DEVICE void add_scaled(const Factors& step, int m, int n) {
    CKT_UNROLL
    for (int e = 0; e < Unit::kValues; ++e) {
      sums[m][n][e] += static_cast<float>(unscaled_[m][n][e]) * step.of[m][Unit::held_row(e)];
    }
  }

  // One by one, so that the scaling is not packed: a packed instruction reads its factor's
  // neighbouring register too, and waits for any load into that.
  CKT_DEVICE static void settle(arch::Vector<typename S::Sum, Unit::kValues>& values) {
    CKT_UNROLL
    for (int e = 0; e < Unit::kValues; ++e) {
      typename S::Sum value = values[e];
      arch::compute_now(value);
      values[e] = value;
    }
  }

  // This step's products so far. If a step is one slice, each lives for a few instructions only.
  Products unscaled_[S::kFragmentsM][S::kFragmentsN];
};

}  // namespace ckt::wave
