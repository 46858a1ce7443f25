// The product of two small matrices of words. Attention keeps keys down its tiles and queries
// across their lanes, so that the softmax never sums across a vector.
#pragma once

#include "ckt/cpu/amx.hpp"
#include "ckt/cpu/attention/fetch_list.hpp"
#include "ckt/cpu/pack.hpp"

namespace ckt::cpu::CKT_CPU_ISA::attention {

using Matrix = PackedRows;

inline constexpr int kPerOperandWord = kPerWord<float>;
inline constexpr bool kHasPairs = kPerOperandWord == 2;

// A product's rows come in multiples of this.
inline constexpr int kRowUnit = kHasMatrixUnit ? kTileRows : 4;

// The words of a product whose depth is `size` elements.
CKT_INLINE int words_of(int size) {
  return round_up(ceil_div(size, kPerOperandWord), kHasMatrixUnit ? kLanes : 1);
}

// sums = a * b, or sums += a * b.
struct MatrixProduct {
  Matrix a;
  Matrix b;
  Matrix sums;
  int rows;
  int columns;  // A multiple of kTileColumns.
  int words;
  bool accumulates;

  // About how often multiply() advances its list.
  CKT_INLINE int steps() const {
    return columns / kTileColumns * (rows / kTileRows) * (kHasMatrixUnit ? words / kLanes : 1);
  }
};

#if defined(CKT_CPU_AMX_BF16)
using HeldTiles = amx::Tiles;

// `meanwhile` is called after every four tile products, to keep the vector units busy too.
template <class Meanwhile>
CKT_INLINE void multiply(const MatrixProduct& product, FetchList& fetches,
                         const Meanwhile& meanwhile) {
  const auto [a, b, sums, rows, columns, words, accumulates] = product;
  for (int column = 0; column < columns; column += kTileColumns) {
    for (int row = 0; row < rows; row += kTileRows) {
      float* const corner = sums.at(row, column);
      const float* const earlier = accumulates ? corner : nullptr;
      const int64_t lower = kLanes * sums.stride;
      amx::start_sums<0>(earlier, 0, sums.stride);
      amx::start_sums<1>(earlier, kLanes, sums.stride);
      amx::start_sums<2>(earlier, lower, sums.stride);
      amx::start_sums<3>(earlier, lower + kLanes, sums.stride);
      for (int word = 0; word < words; word += kLanes) {
        // A passes through once, and must not push B out of the level-1 cache.
        amx::stream_tile<4>(a.at(row, word), a.stride);
        amx::load_tile<6>(b.at(word, column), b.stride);
        amx::multiply_add_tiles<float, 0, 4, 6>();
        amx::load_tile<7>(b.at(word, column + kLanes), b.stride);
        amx::multiply_add_tiles<float, 1, 4, 7>();
        amx::stream_tile<5>(a.at(row + kLanes, word), a.stride);
        amx::multiply_add_tiles<float, 2, 5, 6>();
        amx::multiply_add_tiles<float, 3, 5, 7>();
        fetches.advance();
        meanwhile();
      }
      amx::store_tile<0>(corner, sums.stride);
      amx::store_tile<1>(corner + kLanes, sums.stride);
      amx::store_tile<2>(corner + lower, sums.stride);
      amx::store_tile<3>(corner + lower + kLanes, sums.stride);
    }
  }
}

__attribute__((noinline)) inline void multiply(const MatrixProduct& product, FetchList& fetches) {
  multiply(product, fetches, [] {});
}
#else
struct HeldTiles {};

// `tiles` register tiles, one below the other.
template <int kRows>
__attribute__((noinline)) void multiply_tiles(const MatrixProduct& product, int row, int column,
                                              int tiles, FetchList& fetches) {
  // An offset for each of twelve rows would not fit the general registers, so halves share them.
  constexpr int kParts = kRows > 6 ? 2 : 1, kPartRows = kRows / kParts;
  const int64_t a_stride = product.a.stride, b_stride = product.b.stride;
  const int64_t words = product.words;
  const float* first_a = product.a.at(row, 0);
  float* target = product.sums.at(row, column);
  for (; tiles > 0; --tiles, first_a += kRows * a_stride) {
    fetches.advance();
    Vector sums[kParts][kPartRows][kTileVectors];
    const auto for_each_sum = [&](float* place, const auto& action) CKT_CPU_INLINED {
      CKT_CPU_UNROLL
      for (int i = 0; i < kRows; ++i, place += product.sums.stride) {
        CKT_CPU_UNROLL
        for (int j = 0; j < kTileVectors; ++j) {
          action(place + j * kLanes, sums[i / kPartRows][i % kPartRows][j]);
        }
      }
      return place;
    };
    for_each_sum(target, [](float*, Vector& sum) { sum = Vector{}; });
    const float *a = first_a, *lower_a = unknown(a + kPartRows * a_stride);
    const float* b = product.b.at(0, column);
#pragma GCC unroll 1
    for (; a != first_a + words; ++a, ++lower_a, b += b_stride) {
      multiply_word(a, a_stride, b, sums[0]);
      if constexpr (kParts > 1) multiply_word(lower_a, a_stride, b, sums[1]);
    }
    if (product.accumulates) {
      for_each_sum(target, [](float* place, Vector& sum) { sum += load(place); });
    }
    target = for_each_sum(target, [](float* place, Vector& sum) { store(place, sum); });
  }
}

inline void multiply(const MatrixProduct& product, FetchList& fetches) {
  int tall = product.rows / kTileRows;
  if ((product.rows - tall * kTileRows) % kRowUnit != 0) --tall;
  const int low = (product.rows - tall * kTileRows) / kRowUnit;
  for (int column = 0; column < product.columns; column += kTileColumns) {
    if (tall > 0) multiply_tiles<kTileRows>(product, 0, column, tall, fetches);
    if (low > 0) multiply_tiles<kRowUnit>(product, tall * kTileRows, column, low, fetches);
  }
}
#endif

}  // namespace ckt::cpu::CKT_CPU_ISA::attention
