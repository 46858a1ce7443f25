// GEMM's register tile, over several taps.
#pragma once

#include "ckt/cpu/amx.hpp"
#include "ckt/cpu/conv/fetches.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {

inline constexpr int kMostChunkWords = kMostWords / 2;
// A constant, and an odd number of cache lines, as in GEMM's strips.
inline constexpr int kPatchStride = kMostChunkWords + kCacheLineFloats;

// The sum of `taps` products. Each one's B follows the last one's, and its A is `a_step` further
// on.
struct TapProducts : TileProduct {
  int64_t taps;
  int64_t a_step;
};

// The next products' filters, and the images of the next patch.
struct Ahead {
  Fetches filters;
  Fetches images;

  CKT_INLINE void advance() {
    filters.advance();
    images.advance();
  }
};

// The calls of Ahead::advance() in one tile.
CKT_INLINE int64_t advances_of(int64_t taps, int64_t words) {
  return taps * (kHasMatrixUnit ? ceil_div(words, kLanes) : 1);
}

// A tile of very few rows would wait on its own sums, so the last two share the rest.
CKT_INLINE int64_t rows_of_next_tile(int64_t left) {
  if (left <= kTileRows) return left;
  return kHasMatrixUnit || left >= 2 * kTileRows ? kTileRows : left / 2;
}

using TapKernel = void (*)(const TapProducts&, Ahead&);

#if defined(CKT_CPU_AMX_BF16)
template <bool kIsTall, bool kIsWide>
void multiply_taps(const TapProducts& products, Ahead& ahead) {
  const TapProducts own = products;
  amx::start_tile<kIsTall, kIsWide>(own.earlier);
  for (int64_t tap = 0; tap < own.taps; ++tap) {
    amx::multiply_words<float, kIsTall, kIsWide>(own.a + tap * own.a_step, kPatchStride,
                                                 own.b + tap * own.words * kTileColumns, own.words,
                                                 ahead);
  }
  amx::store_sums<kIsTall, kIsWide>(own.sums, own.sums_stride);
}

CKT_INLINE TapKernel tap_kernel_for(int64_t rows, int64_t vectors) {
  if (rows > kLanes) return vectors > 1 ? multiply_taps<true, true> : multiply_taps<true, false>;
  return vectors > 1 ? multiply_taps<false, true> : multiply_taps<false, false>;
}
#else
template <int kRows, int kVectors>
void multiply_taps(const TapProducts& products, Ahead& ahead) {
  constexpr int kPrefetchedFloats = kPrefetchesB ? kVectors * kLanes : 0;
  Vector sums[kRows][kVectors];
  clear_sums(sums);
  const float* b = products.b;
  for (int64_t tap = 0; tap < products.taps; ++tap) {
    ahead.advance();
    const float* a = products.a + tap * products.a_step;
    const float* const end = a + products.words;
#pragma GCC unroll 1
    for (; a != end; ++a, b += kTileColumns) {
      CKT_CPU_UNROLL
      for (int j = 0; j < kPrefetchedFloats; j += kCacheLineFloats) {
        __builtin_prefetch(b + kWordsAhead * kTileColumns + j);
      }
      multiply_word(a, kPatchStride, b, sums);
    }
  }
  store_sums(products, sums);
}

template <int... kShape>
CKT_INLINE TapKernel tap_kernel_of_shape(int64_t shape, std::integer_sequence<int, kShape...>) {
  static constexpr TapKernel kKernels[] = {
      multiply_taps<kShape / kTileVectors + 1, kShape % kTileVectors + 1>...};
  return kKernels[shape];
}

CKT_INLINE TapKernel tap_kernel_for(int64_t rows, int64_t vectors) {
  return tap_kernel_of_shape((rows - 1) * kTileVectors + vectors - 1,
                             std::make_integer_sequence<int, kTileRows * kTileVectors>{});
}
#endif

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
