// The left operand of a product, which a wave holds in registers with no element twice.
#pragma once

#include "ckt/wave/attention/sums.hpp"

namespace ckt::wave {

// Eight fp8 values as bf16, which holds them exactly.
CKT_DEVICE arch::Words<16> widen_to_bfloat16(uint32_t first, uint32_t second) {
  arch::Words<16> words;
  CKT_UNROLL
  for (int i = 0; i < 4; ++i) {
    const Array<float, 4> values = arch::widen_fp8(i < 2 ? first : second);
    words[i] = arch::pair_halves(bit_cast<uint32_t>(values[i % 2 * 2]),
                                 bit_cast<uint32_t>(values[i % 2 * 2 + 1]), true);
  }
  return words;
}

template <class Layout, int kRows, int kDepth>
struct Operand {
  using T = typename Layout::Element;
  static_assert(kRows % Layout::kSide == 0 && kDepth % Layout::kSlice == 0);
  static constexpr int kOwnRows = kRows / Layout::kSide * Layout::kLaneRows;
  static constexpr int kSlices = kDepth / Layout::kSlice;

  arch::Words<16> vectors[kSlices][kOwnRows];

  // row_at(row) points to a vector row of T, or of fp8 to be widened; or is null, for zeros. So are
  // the vectors from `columns` on. It goes with a plain tile.
  template <class RowAt>
  CKT_DEVICE static Operand load(const Lane& lane, int columns, RowAt row_at) {
    Operand operand = {};
    CKT_UNROLL
    for (int own = 0; own < kOwnRows; ++own) {
      const auto* row = row_at(Layout::row(lane.index, own));
      CKT_UNROLL
      for (int slice = 0; slice < kSlices; ++slice) {
        const int column = slice * Layout::kSlice + Layout::member(lane.index) * Layout::kVector;
        if (row && column < columns) operand.vectors[slice][own] = load_vector(row + column);
      }
    }
    return operand;
  }

  // Rounds sums where they are. The depth is then in Layout::column_at_depth's order, as a
  // transposed tile's is. arch::round_pair explains kKeepsNan.
  template <bool kKeepsNan = true>
  CKT_DEVICE static Operand of(const Sums<Layout, kRows, kDepth>& sums) {
    Operand operand;
    CKT_UNROLL
    for (int own = 0; own < kOwnRows; ++own) {
      CKT_UNROLL
      for (int word = 0; word < kSlices * 4; ++word) {
        if constexpr (sizeof(T) == 4) {
          operand.vectors[word / 4][own][word % 4] = bit_cast<uint32_t>(sums.at(own, word));
        } else {
          operand.vectors[word / 4][own][word % 4] =
              arch::round_pair<T, kKeepsNan>(sums.at(own, 2 * word), sums.at(own, 2 * word + 1));
        }
      }
    }
    return operand;
  }

 private:
  template <class Stored>
  CKT_DEVICE static arch::Words<16> load_vector(const Stored* first) {
    if constexpr (kSameType<Stored, T>) {
      return arch::global_load(reinterpret_cast<const arch::Words<16>*>(first));
    } else {
      const auto bytes = arch::global_load(reinterpret_cast<const arch::Words<8>*>(first));
      return widen_to_bfloat16(bytes[0], bytes[1]);
    }
  }
};

}  // namespace ckt::wave
