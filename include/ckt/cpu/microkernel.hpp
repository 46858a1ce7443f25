// Multiplies a strip of packed A by a panel of packed B, in registers.
#pragma once

#include "ckt/cpu/lookahead.hpp"
#include "ckt/cpu/words.hpp"

namespace ckt::cpu::CKT_CPU_ISA {

// The most words of depth that one call takes. Vectors want a strip of A in the level-1 cache. The
// matrix unit streams it, and loses more by putting its sums aside between steps.
inline constexpr int kMostWords = kHasMatrixUnit ? 1024 : 512;

// Packed A's stride is a constant so that one register addresses every row. The extra cache line
// puts the rows in different cache sets.
inline constexpr int kStripStride = kMostWords + kCacheLineFloats;

inline constexpr int kWordsPerLookahead = 16;

// B streams from the level-2 cache. Large tiles have issue slots to spare for asking early.
inline constexpr bool kPrefetchesB = kRegisters == 32;
inline constexpr int kWordsAhead = 8;

// sums = a * b + earlier. Both tiles are row-major and as wide as the kernel's vectors. `earlier`
// has no gaps between its rows, and may be null or the same as `sums`.
struct TileProduct {
  const float* a;
  int64_t a_stride;  // kStripStride, except for the matrix unit.
  const float* b;
  int64_t words;
  const float* earlier;
  float* sums;
  int64_t sums_stride;
};

template <class Lanes, int kRows, int kVectors>
CKT_INLINE void multiply_word(const float* a, int64_t a_stride, const float* b,
                              Lanes (&sums)[kRows][kVectors]) {
  Vector columns[kVectors];
  CKT_CPU_UNROLL
  for (int j = 0; j < kVectors; ++j) columns[j] = load(b + j * kLanes);
  CKT_CPU_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const Vector row = broadcast_word(a + i * a_stride);
    CKT_CPU_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = multiply_add_words(row, columns[j], sums[i][j]);
    }
  }
}

template <class Lanes, int kRows, int kVectors>
CKT_INLINE void clear_sums(Lanes (&sums)[kRows][kVectors]) {
  CKT_CPU_UNROLL
  for (int i = 0; i < kRows; ++i) {
    CKT_CPU_UNROLL
    for (int j = 0; j < kVectors; ++j) sums[i][j] = Lanes{};
  }
}

template <class Lanes, int kRows, int kVectors>
CKT_INLINE void store_sums(const TileProduct& product, Lanes (&sums)[kRows][kVectors]) {
  const float* const earlier = product.earlier;
  float* target = product.sums;
  const int64_t target_stride = product.sums_stride;
  CKT_CPU_UNROLL
  for (int i = 0; i < kRows; ++i, target += target_stride) {
    CKT_CPU_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      if (earlier) sums[i][j] += Lanes(load(earlier + (i * kVectors + j) * kLanes));
      store(target + j * kLanes, Vector(sums[i][j]));
    }
  }
}

template <class Sum, int kRows, int kVectors>
void microkernel(const TileProduct& product, Lookahead& shared_lookahead) {
  constexpr int kPrefetchedFloats = kPrefetchesB ? kVectors * kLanes : 0;
  const float* a = product.a;
  const float* b = product.b;
  const float* const end = a + product.words;
  Lookahead lookahead = shared_lookahead;
  SumLanes<Sum> sums[kRows][kVectors];
  clear_sums(sums);
  const float* const earlier = product.earlier;
  const float* next_earlier = earlier;
  const float* const earlier_end = earlier ? earlier + kRows * kVectors * kLanes : nullptr;

  // Unrolled, a large tile runs no faster, and GCC moves sums between registers.
  constexpr int kWordsPerTurn = kSameType<Sum, float> && kRows * kVectors <= 8 ? 4 : 1;
  while (end - a >= kWordsPerLookahead) {
    lookahead.advance();
    if (next_earlier < earlier_end) {
      __builtin_prefetch(next_earlier, 0, 2);
      __builtin_prefetch(next_earlier + kCacheLineFloats, 0, 2);
      next_earlier += 2 * kCacheLineFloats;
    }
#pragma GCC unroll 1
    for (int word = 0; word < kWordsPerLookahead; word += kWordsPerTurn) {
      CKT_CPU_UNROLL
      for (int i = 0; i < kWordsPerTurn; ++i, ++a, b += kTileColumns) {
        CKT_CPU_UNROLL
        for (int j = 0; j < kPrefetchedFloats; j += kCacheLineFloats) {
          __builtin_prefetch(b + kWordsAhead * kTileColumns + j);
        }
        multiply_word(a, kStripStride, b, sums);
      }
    }
  }
  a = unknown(a);
#pragma GCC unroll 1
  for (; a != end; ++a, b += kTileColumns) multiply_word(a, kStripStride, b, sums);
  shared_lookahead = lookahead;
  store_sums(product, sums);
}

using Microkernel = void (*)(const TileProduct&, Lookahead&);

template <class Sum, int... kShape>
CKT_INLINE Microkernel microkernel_of_shape(int64_t shape, std::integer_sequence<int, kShape...>) {
  static constexpr Microkernel kKernels[] = {
      microkernel<Sum, kShape / kTileVectors + 1, kShape % kTileVectors + 1>...};
  return kKernels[shape];
}

// Tiles at the edges have kernels of their own size, so that no time goes on padding.
template <class Sum>
CKT_INLINE Microkernel microkernel_for(int64_t rows, int64_t vectors) {
  return microkernel_of_shape<Sum>((rows - 1) * kTileVectors + vectors - 1,
                                   std::make_integer_sequence<int, kTileRows * kTileVectors>{});
}

}  // namespace ckt::cpu::CKT_CPU_ISA
