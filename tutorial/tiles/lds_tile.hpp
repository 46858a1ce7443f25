// A tile in LDS, the memory that a block's waves share, and three ways to lay it out.
//
// LDS has 32 banks of 4 bytes, so addresses 128 bytes apart are in one bank. Lanes that are served
// together, and ask one bank for different words, must take turns: a bank conflict.
#pragma once

#include "ckt/map/swizzle.hpp"
#include "matrix_view.hpp"

namespace tutorial {

enum class LdsLayout {
  plain,    // Row after row. A column of the tile lies in few banks.
  padded,   // One unused vector after each row moves the next row to other banks.
  swizzled  // No gaps: a row's vectors change places, by an XOR that depends on the row.
};

// kSide is the number of rows that a wave reads at once.
template <LdsLayout kLayout, int kRows, int kColumns, int kSide>
struct LdsTile {
  static constexpr int kRowBytes = kColumns * sizeof(Half);
  static constexpr int kPitch = kRowBytes + (kLayout == LdsLayout::padded ? kVectorBytes : 0);
  static constexpr int kBytes = kRows * kPitch;

  arch::Lds lds;
  uint32_t base;

  CKT_INLINE static constexpr uint32_t offset(uint32_t row, uint32_t column) {
    if constexpr (kLayout == LdsLayout::swizzled) {
      return map::SwizzledRows<kRowBytes, kSide>::offset(row, column * sizeof(Half));
    } else {
      return row * kPitch + column * sizeof(Half);
    }
  }

  // The rows from `first`, a multiple of kSide. All layouts repeat that often, so a lane's reads of
  // different fragments lie a constant apart, and share one register for their address.
  CKT_DEVICE LdsTile rows_from(int first) const { return {lds, base + first * kPitch}; }

  CKT_DEVICE void write(int row, int column, arch::Words<kVectorBytes> vector) const {
    arch::lds_store<kVectorBytes>(lds, base + offset(row, column), vector);
  }

  // kCount elements of a row, in runs of kRun. The i-th element is in column column_of(i).
  template <int kCount, int kRun, class ColumnOf>
  CKT_DEVICE arch::Words<kCount * 2> gather(int row, ColumnOf column_of) const {
    arch::Words<kCount * 2> words;
    CKT_UNROLL
    for (int i = 0; i < kCount; i += kRun) {
      const auto run = arch::lds_load<kRun * 2>(lds, base + offset(row, column_of(i)));
      CKT_UNROLL
      for (int word = 0; word < kRun / 2; ++word) words[i / 2 + word] = run[word];
    }
    return words;
  }

  // What a lane gives the matrix unit of one row, for the slice of depth from `first_column`.
  template <class Unit>
  CKT_DEVICE arch::Words<Unit::kBytes> operand(int lane, int row, int first_column) const {
    constexpr int kCount = Unit::kBytes / sizeof(Half);
    const int first = first_column + Unit::k_group(lane) * kCount;
    return gather<kCount, smaller(kCount, kVector)>(row, [&](int i) { return first + i; });
  }
};

}  // namespace tutorial
