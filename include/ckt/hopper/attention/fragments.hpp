// What attention does with a warpgroup's sums. A lane has two rows, 8 apart, and shares them with
// the three other lanes of its quad.
#pragma once

#include "ckt/map/band.hpp"
#include "ckt/math/scores.hpp"

namespace ckt::hopper {

// Beyond this, what a softmax subtracts is too coarse in fp32 to go in one multiply-add with the
// scale: the greatest score would no longer cancel.
inline constexpr float kGreatestExponent = 512;

CKT_DEVICE constexpr int half_of(int e) { return e / 2 % 2; }
// Beyond the lane's first column.
CKT_DEVICE constexpr int column_of(int e) { return 8 * (e / 4) + e % 2; }
CKT_DEVICE int first_column(int lane) { return 2 * (lane % 4); }
// Among the rows of all warps.
CKT_DEVICE int row_of(int warp, int lane, int half) { return 16 * warp + lane / 4 + 8 * half; }

template <class Combine>
CKT_DEVICE float across_quad(float value, Combine combine) {
  value = combine(value, bit_cast<float>(arch::lane_xor<1>(bit_cast<uint32_t>(value))));
  return combine(value, bit_cast<float>(arch::lane_xor<2>(bit_cast<uint32_t>(value))));
}

// Sets to `masked` all but the `kept` positions of each row. The lane's first column is at `first`.
template <int N>
CKT_DEVICE void mask(float (&values)[N], const map::Span (&kept)[2], int first, float masked) {
  const int begins[] = {kept[0].begin - first, kept[1].begin - first};
  const int ends[] = {kept[0].end - first, kept[1].end - first};
  if (arch::any_lane(larger(begins[0], begins[1]) > 0)) {
    CKT_UNROLL
    for (int e = 0; e < N; ++e) values[e] = column_of(e) < begins[half_of(e)] ? masked : values[e];
  }
  if (arch::any_lane(smaller(ends[0], ends[1]) <= column_of(N - 1))) {
    CKT_UNROLL
    for (int e = 0; e < N; ++e) values[e] = column_of(e) < ends[half_of(e)] ? values[e] : masked;
  }
}

// The slices of the next product's A.
template <class T, int N>
CKT_DEVICE void round_to_operand(const float (&values)[N], arch::Words<16> (&slices)[N / 8]) {
  CKT_UNROLL
  for (int e = 0; e < N; e += 2) {
    slices[e / 8][e / 2 % 4] = arch::round_pair<T>(values[e], values[e + 1]);
  }
}

template <class T>
CKT_DEVICE float half_of_pair(uint32_t pair, bool upper) {
  if constexpr (kSameType<T, BFloat16>) {
    return bit_cast<float>(upper ? pair & 0xffff0000u : pair << 16);
  } else {
    return arch::to_float(T{static_cast<uint16_t>(upper ? pair >> 16 : pair)});
  }
}

// Rounds one of the lane's two rows. `row` is on 8 bytes, and `columns` is a multiple of 4, or zero
// for a row that does not exist. All lanes call. Neighbours trade pairs, so that a quad writes
// whole sectors.
template <class T, int N>
CKT_DEVICE void store_row(const float (&values)[N], int half, float factor, T* row, int columns,
                          int lane) {
  const bool is_odd = lane % 2;
  const int first = 8 * is_odd + 2 * (lane & 2);
  row = arch::in_register(row + first);
  columns -= first;
  CKT_UNROLL
  for (int e = 2 * half; e < N; e += 8) {
    const uint32_t near = arch::round_pair<T>(values[e] * factor, values[e + 1] * factor);
    const uint32_t far = arch::round_pair<T>(values[e + 4] * factor, values[e + 5] * factor);
    const uint32_t traded = arch::lane_xor<1>(is_odd ? near : far);
    arch::store_if(column_of(e) < columns, row + column_of(e),
                   {is_odd ? traded : near, is_odd ? far : traded});
  }
}

}  // namespace ckt::hopper
