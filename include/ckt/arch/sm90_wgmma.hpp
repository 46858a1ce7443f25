// Hopper's warpgroup matrix instruction. B is in shared memory, and A there or in registers.
#pragma once

#include "ckt/arch/sm80.hpp"

namespace ckt::arch {

// Describes a tile of 128-byte swizzled rows. Groups of 8 rows are adjacent; `panel_bytes` is
// the distance between 128-byte-wide panels, for a tile whose rows run along M or N. Adding
// bytes / 16 to a descriptor moves its start.
CKT_DEVICE uint32_t matrix_descriptor(uint32_t address, uint32_t panel_bytes) {
  return (panel_bytes / 16) << 16 | (address & 0x3ffff) / 16;
}

// The upper word is the same for all.
CKT_DEVICE uint64_t whole_descriptor(uint32_t lower) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  constexpr uint64_t kRowGroupStride = uint64_t{8 * 128 / 16} << 32;
  return kSwizzle128 | kRowGroupStride | lower;
}

CKT_DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
CKT_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
CKT_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Stops the compiler from moving a use of the sums across a wait.
template <int N>
CKT_DEVICE void pin(float (&sums)[N]) {
  CKT_UNROLL
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int N>
CKT_DEVICE void pin(int32_t (&sums)[N]) {
  CKT_UNROLL
  for (int i = 0; i < N; ++i) asm volatile("" : "+r"(sums[i])::"memory");
}

// PTX wants each accumulator register spelled out.
// clang-format off
#define CKT_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define CKT_NAMES_32 CKT_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define CKT_NAMES_48 CKT_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define CKT_NAMES_64 CKT_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define CKT_NAMES_80 CKT_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define CKT_NAMES_96 CKT_NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define CKT_NAMES_112 CKT_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define CKT_NAMES_128 CKT_NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define CKT_NAMES_144 CKT_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define CKT_NAMES_160 CKT_NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define CKT_NAMES_176 CKT_NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define CKT_NAMES_192 CKT_NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define CKT_NAMES_208 CKT_NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define CKT_NAMES_224 CKT_NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define CKT_NAMES_240 CKT_NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define CKT_NAMES_256 CKT_NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define CKT_FOUR(as, i) as(sums[i]), as(sums[i + 1]), as(sums[i + 2]), as(sums[i + 3])
#define CKT_SUMS_16(as) CKT_FOUR(as, 0), CKT_FOUR(as, 4)
#define CKT_SUMS_32(as) CKT_SUMS_16(as), CKT_FOUR(as, 8), CKT_FOUR(as, 12)
#define CKT_SUMS_48(as) CKT_SUMS_32(as), CKT_FOUR(as, 16), CKT_FOUR(as, 20)
#define CKT_SUMS_64(as) CKT_SUMS_48(as), CKT_FOUR(as, 24), CKT_FOUR(as, 28)
#define CKT_SUMS_80(as) CKT_SUMS_64(as), CKT_FOUR(as, 32), CKT_FOUR(as, 36)
#define CKT_SUMS_96(as) CKT_SUMS_80(as), CKT_FOUR(as, 40), CKT_FOUR(as, 44)
#define CKT_SUMS_112(as) CKT_SUMS_96(as), CKT_FOUR(as, 48), CKT_FOUR(as, 52)
#define CKT_SUMS_128(as) CKT_SUMS_112(as), CKT_FOUR(as, 56), CKT_FOUR(as, 60)
#define CKT_SUMS_144(as) CKT_SUMS_128(as), CKT_FOUR(as, 64), CKT_FOUR(as, 68)
#define CKT_SUMS_160(as) CKT_SUMS_144(as), CKT_FOUR(as, 72), CKT_FOUR(as, 76)
#define CKT_SUMS_176(as) CKT_SUMS_160(as), CKT_FOUR(as, 80), CKT_FOUR(as, 84)
#define CKT_SUMS_192(as) CKT_SUMS_176(as), CKT_FOUR(as, 88), CKT_FOUR(as, 92)
#define CKT_SUMS_208(as) CKT_SUMS_192(as), CKT_FOUR(as, 96), CKT_FOUR(as, 100)
#define CKT_SUMS_224(as) CKT_SUMS_208(as), CKT_FOUR(as, 104), CKT_FOUR(as, 108)
#define CKT_SUMS_240(as) CKT_SUMS_224(as), CKT_FOUR(as, 112), CKT_FOUR(as, 116)
#define CKT_SUMS_256(as) CKT_SUMS_240(as), CKT_FOUR(as, 120), CKT_FOUR(as, 124)
// clang-format on

#define CKT_WGMMA(width, as, types, descriptors, flag, options)                        \
  asm volatile("{\n.reg .pred keep;\nsetp.ne.b32 keep, " flag                          \
               ", 0;\n"                                                                \
               "wgmma.mma_async.sync.aligned.m64n" #width types " {" CKT_NAMES_##width \
               "}, " descriptors ", keep" options ";\n}"                               \
               : CKT_SUMS_##width(as)                                                  \
               : "l"(a), "l"(b), "r"(int{accumulate}), "n"(int{kTransposeA}),          \
                 "n"(int{kTransposeB}))

#define CKT_WGMMA_OF_WIDTH(width, descriptors, flag, transposes)                         \
  if constexpr (N != width) {                                                            \
  } else if constexpr (kSameType<T, Half>) {                                             \
    CKT_WGMMA(width, "+f", "k16.f32.f16.f16", descriptors, flag, ", 1, 1" transposes);   \
  } else if constexpr (kSameType<T, BFloat16>) {                                         \
    CKT_WGMMA(width, "+f", "k16.f32.bf16.bf16", descriptors, flag, ", 1, 1" transposes); \
  } else if constexpr (kSameType<T, float>) {                                            \
    CKT_WGMMA(width, "+f", "k8.f32.tf32.tf32", descriptors, flag, ", 1, 1");             \
  } else if constexpr (kSameType<T, int8_t>) {                                           \
    CKT_WGMMA(width, "+r", "k32.s32.s8.s8", descriptors, flag, "");                      \
  } else if constexpr (kSameType<T, Fp8> && kSameType<TB, Fp8>) {                        \
    CKT_WGMMA(width, "+f", "k32.f32.e4m3.e4m3", descriptors, flag, ", 1, 1");            \
  } else if constexpr (kSameType<T, Fp8>) {                                              \
    CKT_WGMMA(width, "+f", "k32.f32.e4m3.e5m2", descriptors, flag, ", 1, 1");            \
  } else if constexpr (kSameType<TB, Fp8>) {                                             \
    CKT_WGMMA(width, "+f", "k32.f32.e5m2.e4m3", descriptors, flag, ", 1, 1");            \
  } else {                                                                               \
    CKT_WGMMA(width, "+f", "k32.f32.e5m2.e5m2", descriptors, flag, ", 1, 1");            \
  }

// Starts sums (+)= a * b for a 64 x N tile and 32 bytes of depth; float operands are read as tf32.
// Warp w of the four has rows 16 * w onward, and sums[e] of a lane is at row
// lane / 4 + 8 * (e / 2 % 2), column 8 * (e / 4) + 2 * (lane % 4) + e % 2.
template <class T, class TB, int N, bool kTransposeA, bool kTransposeB>
CKT_DEVICE void wgmma(SumOf<T> (&sums)[N / 2], uint32_t of_a, uint32_t of_b, bool accumulate) {
  const uint64_t a = whole_descriptor(of_a);
  const uint64_t b = whole_descriptor(of_b);
  static_assert(N % 16 == 0 && N >= 32 && N <= 256);
  static_assert(!kSameType<T, Fp8Fnuz> && !kSameType<T, Bf8Fnuz>);
  static_assert(sizeof(T) == 2 || !(kTransposeA || kTransposeB));
  CKT_WGMMA_OF_WIDTH(32, "%16, %17", "%18", ", %19, %20")
  CKT_WGMMA_OF_WIDTH(48, "%24, %25", "%26", ", %27, %28")
  CKT_WGMMA_OF_WIDTH(64, "%32, %33", "%34", ", %35, %36")
  CKT_WGMMA_OF_WIDTH(80, "%40, %41", "%42", ", %43, %44")
  CKT_WGMMA_OF_WIDTH(96, "%48, %49", "%50", ", %51, %52")
  CKT_WGMMA_OF_WIDTH(112, "%56, %57", "%58", ", %59, %60")
  CKT_WGMMA_OF_WIDTH(128, "%64, %65", "%66", ", %67, %68")
  CKT_WGMMA_OF_WIDTH(144, "%72, %73", "%74", ", %75, %76")
  CKT_WGMMA_OF_WIDTH(160, "%80, %81", "%82", ", %83, %84")
  CKT_WGMMA_OF_WIDTH(176, "%88, %89", "%90", ", %91, %92")
  CKT_WGMMA_OF_WIDTH(192, "%96, %97", "%98", ", %99, %100")
  CKT_WGMMA_OF_WIDTH(208, "%104, %105", "%106", ", %107, %108")
  CKT_WGMMA_OF_WIDTH(224, "%112, %113", "%114", ", %115, %116")
  CKT_WGMMA_OF_WIDTH(240, "%120, %121", "%122", ", %123, %124")
  CKT_WGMMA_OF_WIDTH(256, "%128, %129", "%130", ", %131, %132")
}

#define CKT_HELD_WGMMA(width, types, operands, flag, transpose)                            \
  asm volatile("{\n.reg .pred keep;\nsetp.ne.b32 keep, " flag                              \
               ", 0;\n"                                                                    \
               "wgmma.mma_async.sync.aligned.m64n" #width types " {" CKT_NAMES_##width     \
               "}, " operands ", keep, 1, 1, " transpose ";\n}"                            \
               : CKT_SUMS_##width("+f")                                                    \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{accumulate}), \
                 "n"(int{kTransposeB}))

#define CKT_HELD_WGMMA_OF_WIDTH(width, operands, flag, transpose)          \
  if constexpr (N != width) {                                              \
  } else if constexpr (kSameType<T, Half>) {                               \
    CKT_HELD_WGMMA(width, "k16.f32.f16.f16", operands, flag, transpose);   \
  } else {                                                                 \
    CKT_HELD_WGMMA(width, "k16.f32.bf16.bf16", operands, flag, transpose); \
  }

// The same for a 16-bit A in registers, laid out as the sums of a 64 x 16 tile are, two to a word.
template <class T, int N, bool kTransposeB>
CKT_DEVICE void wgmma(float (&sums)[N / 2], const Words<16>& a, uint32_t of_b, bool accumulate) {
  const uint64_t b = whole_descriptor(of_b);
  static_assert(sizeof(T) == 2 && N % 32 == 0 && N >= 64 && N <= 256 && N != 224);
  CKT_HELD_WGMMA_OF_WIDTH(64, "{%32, %33, %34, %35}, %36", "%37", "%38")
  CKT_HELD_WGMMA_OF_WIDTH(96, "{%48, %49, %50, %51}, %52", "%53", "%54")
  CKT_HELD_WGMMA_OF_WIDTH(128, "{%64, %65, %66, %67}, %68", "%69", "%70")
  CKT_HELD_WGMMA_OF_WIDTH(160, "{%80, %81, %82, %83}, %84", "%85", "%86")
  CKT_HELD_WGMMA_OF_WIDTH(192, "{%96, %97, %98, %99}, %100", "%101", "%102")
  CKT_HELD_WGMMA_OF_WIDTH(256, "{%128, %129, %130, %131}, %132", "%133", "%134")
}

}  // namespace ckt::arch
