// How a wave's lanes share a tile that they hold in registers, on any matrix unit.
//
// A lane holds a few rows, and takes turns in their columns with a few other lanes: the
// row's group. Sums and operands follow one rule, so that sums become an operand where they are.
#pragma once

#include "ckt/wave/config.hpp"

namespace ckt::wave {

// For products of T, in square fragments of kFragmentSide.
template <class T, int kFragmentSide>
struct LaneLayout {
  using Element = T;
  static constexpr int kSide = kFragmentSide;

 private:
  // Every unit of a target and type places its sums alike, whatever its depth.
  using AnyUnit = arch::MatrixUnit<T, T, kSide, sizeof(T) == 4 ? 4 : 32>;

 public:
  static constexpr bool kUsesFma =
      sizeof(T) == 4 && AnyUnit::kInstructions == 0 && arch::kWaveSize == 32;
  static constexpr int kValues = AnyUnit::kValues;            // A lane's, of a fragment.
  static constexpr int kLaneRows = AnyUnit::kRowsA;           // A lane's, of a fragment.
  static constexpr int kRun = AnyUnit::kRun;                  // The columns of one turn.
  static constexpr int kGroup = kSide * kLaneRows / kValues;  // The lanes that share a row.
  // A slice is the depth in which each lane of a group has one vector.
  static constexpr int kVector = kVectorBytes / sizeof(T);
  static constexpr int kSlice = kGroup * kVector;
  using Unit = arch::MatrixUnit<T, T, kSide, kUsesFma ? kVector : kSlice>;

  // The lane's place in its group.
  CKT_DEVICE static int member(int lane) { return Unit::column(lane, 0) / kRun; }

  // The tile's row that is the lane's `own`-th.
  CKT_DEVICE static int row(int lane, int own) {
    return own / kLaneRows * kSide + Unit::a_row(lane, own % kLaneRows);
  }
  // The tile's column that is a member's `own`-th.
  CKT_INLINE static constexpr uint32_t column(uint32_t member, uint32_t own) {
    return (own / kRun * kGroup + member) * kRun + own % kRun;
  }

  // Between a fragment's values and the lane's own rows and columns of it.
  CKT_INLINE static constexpr int own_row(int e) { return e / kRun % kLaneRows; }
  CKT_INLINE static constexpr int own_column(int e) {
    return e / (kRun * kLaneRows) * kRun + e % kRun;
  }
  CKT_INLINE static constexpr int value_at(int own_row, int own_column) {
    return (own_column / kRun * kLaneRows + own_row) * kRun + own_column % kRun;
  }

  // The column of sums that is at this depth of the operand made from them.
  CKT_INLINE static constexpr uint32_t column_at_depth(uint32_t depth) {
    return column(depth / kVector % kGroup, depth / kSlice * kVector + depth % kVector);
  }

  // The word of the member whose place is this lane's XOR kOther.
  template <int kOther>
  CKT_DEVICE static uint32_t from_member(uint32_t word) {
    constexpr int kLow = Unit::kRowLaneBits & -Unit::kRowLaneBits;
    constexpr int kMask = kOther % 2 * kLow + kOther / 2 * (Unit::kRowLaneBits - kLow);
    if constexpr (kMask == 0) {
      return word;
    } else {
      return arch::lane_xor<kMask>(word);
    }
  }

  // Combines the values of a row's lanes, and gives the result to them all.
  template <class Combine>
  CKT_DEVICE static float across_row(float value, Combine combine) {
    value = combine(value, bit_cast<float>(from_member<1>(bit_cast<uint32_t>(value))));
    if constexpr (kGroup == 4) {
      value = combine(value, bit_cast<float>(from_member<2>(bit_cast<uint32_t>(value))));
    }
    return value;
  }
  CKT_DEVICE static float row_maximum(float value) {
    return across_row(value, [](float x, float y) { return __builtin_fmaxf(x, y); });
  }
  CKT_DEVICE static float row_sum(float value) {
    return across_row(value, [](float x, float y) { return x + y; });
  }
};

}  // namespace ckt::wave
