// The microkernel of Intel's matrix unit. It has eight tile registers of kLanes x kLanes words:
// 0 to 3 hold sums, 4 and 5 hold A, and 6 and 7 hold B.
#pragma once

#include "ckt/cpu/microkernel.hpp"

#if defined(CKT_CPU_AMX_BF16)
namespace ckt::cpu::CKT_CPU_ISA::amx {

// Other libraries shape the tiles their own way, and live tiles slow every context switch, so they
// are held for one task only.
class Tiles {
 public:
  Tiles() {
    struct alignas(64) Shapes {
      uint8_t palette[16];
      uint16_t row_bytes[16];
      uint8_t rows[16];
    };
    static constexpr Shapes kShapes = {
        {1}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    asm volatile("ldtilecfg %0" : : "m"(kShapes));
  }
  Tiles(const Tiles&) = delete;
  ~Tiles() { asm volatile("tilerelease"); }
};

// In assembly, as GCC's intrinsics do not tell the compiler that they touch memory.
template <int kTile>
CKT_INLINE void load_tile(const float* source, int64_t stride) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(source), "r"(stride), "i"(kTile) : "memory");
}

// For data that is not wanted again soon.
template <int kTile>
CKT_INLINE void stream_tile(const float* source, int64_t stride) {
  asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2"
               :
               : "r"(source), "r"(stride), "i"(kTile)
               : "memory");
}

template <int kTile>
CKT_INLINE void store_tile(float* target, int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)"
               :
               : "r"(target), "r"(stride), "i"(kTile)
               : "memory");
}

template <int kTile>
CKT_INLINE void start_sums(const float* earlier, int64_t offset, int64_t stride) {
  if (earlier) return load_tile<kTile>(earlier + offset, stride);
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

template <class Sum, int kSums, int kA, int kB>
CKT_INLINE void multiply_add_tiles() {
  if constexpr (kSameType<Sum, float>) {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
  } else {
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
  }
}

template <bool kIsTall, bool kIsWide>
CKT_INLINE void start_tile(const float* earlier) {
  constexpr int kWidth = kIsWide ? 2 * kLanes : kLanes;
  start_sums<0>(earlier, 0, kWidth);
  if (kIsWide) start_sums<1>(earlier, kLanes, kWidth);
  if (kIsTall) start_sums<2>(earlier, kLanes * kWidth, kWidth);
  if (kIsTall && kIsWide) start_sums<3>(earlier, kLanes * kWidth + kLanes, kWidth);
}

template <class Sum, bool kIsTall, bool kIsWide, class Fetcher>
CKT_INLINE void multiply_words(const float* first_a, int64_t a_stride, const float* first_b,
                               int64_t words, Fetcher& lookahead) {
  // Tiles are not renamed, so each is loaded as long as possible after its last use.
  for (int64_t word = 0; word < words; word += kLanes) {
    const float* const a = first_a + word;
    const float* const b = first_b + word * kTileColumns;
    load_tile<6>(b, kTileColumns);
    load_tile<4>(a, a_stride);
    multiply_add_tiles<Sum, 0, 4, 6>();
    if (kIsTall) {
      load_tile<5>(a + kLanes * a_stride, a_stride);
      multiply_add_tiles<Sum, 2, 5, 6>();
    }
    if (kIsWide) {
      load_tile<7>(b + kLanes, kTileColumns);
      multiply_add_tiles<Sum, 1, 4, 7>();
      if (kIsTall) multiply_add_tiles<Sum, 3, 5, 7>();
    }
    // A tile load that misses the level-1 cache stalls the products behind it.
    const float* const later_b = b + 2 * kLanes * kTileColumns;
    CKT_CPU_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      __builtin_prefetch(later_b + i * kTileColumns);
      if (kIsWide) __builtin_prefetch(later_b + i * kTileColumns + kLanes);
    }
    lookahead.advance();
  }
}

template <bool kIsTall, bool kIsWide>
CKT_INLINE void store_sums(float* sums, int64_t sums_stride) {
  store_tile<0>(sums, sums_stride);
  if (kIsTall) store_tile<2>(sums + kLanes * sums_stride, sums_stride);
  if (kIsWide) store_tile<1>(sums + kLanes, sums_stride);
  if (kIsTall && kIsWide) store_tile<3>(sums + kLanes * sums_stride + kLanes, sums_stride);
}

// Reads and writes whole tiles. The words must be padded with zeros; spare rows may hold anything.
template <class Sum, bool kIsTall, bool kIsWide>
void microkernel(const TileProduct& product, Lookahead& shared_lookahead) {
  const auto [a, a_stride, b, words, earlier, sums, sums_stride] = product;
  Lookahead lookahead = shared_lookahead;
  start_tile<kIsTall, kIsWide>(earlier);
  multiply_words<Sum, kIsTall, kIsWide>(a, a_stride, b, words, lookahead);
  shared_lookahead = lookahead;
  store_sums<kIsTall, kIsWide>(sums, sums_stride);
}

template <class Sum>
CKT_INLINE Microkernel microkernel_for(int64_t rows, int64_t vectors) {
  if (rows > kLanes)
    return vectors > 1 ? microkernel<Sum, true, true> : microkernel<Sum, true, false>;
  return vectors > 1 ? microkernel<Sum, false, true> : microkernel<Sum, false, false>;
}

}  // namespace ckt::cpu::CKT_CPU_ISA::amx
#endif
