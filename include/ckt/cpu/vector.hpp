// A register of floats, with loads and stores that convert.
#pragma once

#include <utility>

#include "ckt/arch/host.hpp"
#include "ckt/cpu/isa.hpp"

#if defined(CKT_CPU_AVX512) || defined(CKT_CPU_AVX2)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#else
#include <emmintrin.h>
#endif

namespace ckt::cpu::CKT_CPU_ISA {

using Vector = float __attribute__((vector_size(4 * kLanes)));
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));
using Integers = int32_t __attribute__((vector_size(4 * kLanes)));
using NarrowBits = uint16_t __attribute__((vector_size(2 * kLanes)));

// Calls action(T{}) with the element type that dtype names.
template <class Action>
CKT_INLINE void with_type(DType dtype, const Action& action) {
  if (dtype == DType::fp32) return action(float{});
  if (dtype == DType::bf16) return action(BFloat16{});
  return action(Half{});
}

template <class Value>
CKT_INLINE Value read_bytes(const void* source) {
  Value value;
  __builtin_memcpy(&value, source, sizeof(value));
  return value;
}

template <class Value>
CKT_INLINE void write_bytes(void* target, Value value) {
  __builtin_memcpy(target, &value, sizeof(value));
}

// Subtracting zero changes no value, so only the broadcast is left.
CKT_INLINE Vector broadcast(float value) { return value - Vector{}; }

// Hides where the values came from, so that no load or product is folded into what uses them.
CKT_INLINE Vector in_register(Vector values) {
#if defined(__x86_64__)
  asm("" : "+v"(values));
#else
  asm("" : "+w"(values));
#endif
  return values;
}

// The AVX-512 forms are zero-masked because GCC 12 warns of the others' undefined operand.
#if defined(CKT_CPU_AVX512)
inline constexpr __mmask16 kAllLanes = 0xffff;

CKT_INLINE __mmask16 first_lanes(int64_t count) {
  return count >= kLanes ? kAllLanes : (1u << count) - 1;
}

CKT_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
  return _mm512_fmadd_ps(a, b, sum);
}
CKT_INLINE Bits zero_extend(NarrowBits bits) {
  return Bits(_mm512_maskz_cvtepu16_epi32(kAllLanes, __m256i(bits)));
}
CKT_INLINE Vector from_halves(NarrowBits bits) {
  return _mm512_maskz_cvtph_ps(kAllLanes, __m256i(bits));
}
CKT_INLINE NarrowBits to_halves(Vector values) {
  return NarrowBits(_mm512_maskz_cvtps_ph(kAllLanes, values, _MM_FROUND_TO_NEAREST_INT));
}
#elif defined(CKT_CPU_AVX2)
CKT_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
  return _mm256_fmadd_ps(a, b, sum);
}
CKT_INLINE Bits zero_extend(NarrowBits bits) { return Bits(_mm256_cvtepu16_epi32(__m128i(bits))); }
CKT_INLINE Vector from_halves(NarrowBits bits) { return _mm256_cvtph_ps(__m128i(bits)); }
CKT_INLINE NarrowBits to_halves(Vector values) {
  return NarrowBits(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}
#elif defined(__aarch64__)
CKT_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) { return vfmaq_f32(sum, a, b); }
CKT_INLINE Bits zero_extend(NarrowBits bits) { return vmovl_u16(bits); }
CKT_INLINE Vector from_halves(NarrowBits bits) { return vcvt_f32_f16(vreinterpret_f16_u16(bits)); }
CKT_INLINE NarrowBits to_halves(Vector values) {
  return vreinterpret_u16_f16(vcvt_f16_f32(values));
}
#else
CKT_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) { return a * b + sum; }
CKT_INLINE Bits zero_extend(NarrowBits bits) {
  return Bits(_mm_unpacklo_epi16(__m128i{bit_cast<long long>(bits), 0}, __m128i{}));
}
// A subnormal is read as if its exponent were one, and then loses the leading bit that this gave
// it.
CKT_INLINE Vector from_halves(NarrowBits narrow) {
  const Bits bits = zero_extend(narrow);
  const Integers magnitude = Integers(bits & 0x7fff);
  const Integers is_subnormal = magnitude < 0x400, is_special = magnitude > 0x7bff;
  const Integers rebiased =
      (magnitude << 13) + 0x38000000 + (is_special & 0x38000000) + (is_subnormal & 0x800000);
  return Vector(Bits(Vector(rebiased) - Vector(is_subnormal & 0x38800000)) | (bits >> 15 << 31));
}
inline NarrowBits to_halves(Vector values) {
  NarrowBits bits = {};
  for (int lane = 0; lane < kLanes; ++lane) bits[lane] = round_to_half(values[lane]).bits;
  return bits;
}
#endif

#if defined(CKT_CPU_AVX512_BF16)
// Each lane of a and of b holds two bf16 numbers; both products are added to its sum.
CKT_INLINE Vector multiply_add_pairs(Vector a, Vector b, Vector sum) {
#if defined(__clang__)
  // Clang 16 crashes on the intrinsic's bf16 vectors.
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#else
  return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b));
#endif
}

// Both vectors as bf16, in order. Subnormals become zero.
CKT_INLINE Vector round_to_pairs(Vector first, Vector second) {
  Vector pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(first), "v"(second));
  return pairs;
}
#endif

CKT_INLINE NarrowBits to_bfloat16s(Vector values) {
#if defined(CKT_CPU_AVX512_BF16)
  // The instruction flushes subnormals, so those are rounded by hand.
  constexpr int kSubnormal = 0x20;
  if (__builtin_expect(_mm512_fpclass_ps_mask(values, kSubnormal) == 0, true)) {
    NarrowBits narrow;
    asm("vcvtneps2bf16 %1, %0" : "=v"(narrow) : "v"(values));
    return narrow;
  }
#endif
  const Bits bits = Bits(values);
  const Bits rounded = bits + 0x7fffu + ((bits >> 16) & 1u);
  return __builtin_convertvector((values != values ? bits | 0x400000u : rounded) >> 16, NarrowBits);
}

CKT_INLINE Vector load(const float* source) { return read_bytes<Vector>(source); }
CKT_INLINE Vector load(const Half* source) { return from_halves(read_bytes<NarrowBits>(source)); }
CKT_INLINE Vector load(const BFloat16* source) {
  return Vector(zero_extend(read_bytes<NarrowBits>(source)) << 16);
}

// Stored as floats, not bytes, so that the compiler knows that no index or pointer has changed.
CKT_INLINE void store(float* target, Vector values) {
  typedef float Unaligned __attribute__((vector_size(4 * kLanes), aligned(4)));
  *reinterpret_cast<Unaligned*>(target) = values;
}
CKT_INLINE void store(Half* target, Vector values) { write_bytes(target, to_halves(values)); }
CKT_INLINE void store(BFloat16* target, Vector values) {
  write_bytes(target, to_bfloat16s(values));
}

// Copies `count` elements, of which there are at most kCapacity, and touches no others.
// GEMM's operands may be misaligned.
template <int kCapacity, class T>
CKT_INLINE void copy_few(T* target, int64_t target_stride, const T* source, int64_t source_stride,
                         int64_t count) {
  CKT_CPU_UNROLL
  for (int i = 0; i < kCapacity; ++i) {
    if (i >= count) break;
    target[i * target_stride] = read_bytes<T>(source + i * source_stride);
  }
}

#if defined(CKT_CPU_AVX512)
template <class T>
inline constexpr bool kHasMaskedLoad = true;

template <class T>
CKT_INLINE Vector load_masked(const T* source, int64_t count) {
  if constexpr (sizeof(T) == 4) {
    return _mm512_maskz_loadu_ps(first_lanes(count), source);
  } else {
    const __m256i elements = _mm256_maskz_loadu_epi16(first_lanes(count), source);
    return load(reinterpret_cast<const T*>(&elements));
  }
}
#elif defined(CKT_CPU_AVX2)
template <class T>
inline constexpr bool kHasMaskedLoad = sizeof(T) == 4;

CKT_INLINE Vector load_masked(const float* source, int64_t count) {
  const auto wanted = Bits{0, 1, 2, 3, 4, 5, 6, 7} < uint32_t(smaller<int64_t>(count, kLanes));
  return _mm256_maskload_ps(source, __m256i(wanted));
}
#else
template <class T>
inline constexpr bool kHasMaskedLoad = false;
#endif

// For edges and odd strides: reads the first min(count, kLanes) elements; other lanes are zero.
template <class T>
__attribute__((noinline)) Vector gather(const T* source, int64_t stride, int64_t count) {
  if constexpr (kHasMaskedLoad<T>) {
    if (stride == 1) return load_masked(source, count);
  }
  T elements[kLanes] = {};
  copy_few<kLanes>(elements, 1, source, stride, count);
  return load(elements);
}

template <class T>
__attribute__((noinline)) void scatter(T* target, int64_t stride, int64_t count, Vector values) {
  T elements[kLanes];
  store(elements, values);
#if defined(CKT_CPU_AVX512)
  if constexpr (sizeof(T) == 4) {
    if (stride == 1) return _mm512_mask_storeu_ps(target, first_lanes(count), values);
  } else {
    if (stride == 1)
      return _mm256_mask_storeu_epi16(target, first_lanes(count), read_bytes<__m256i>(elements));
  }
#endif

  copy_few<kLanes>(target, stride, elements, 1, count);
}

// Any stride and any positive count. With stride zero, lanes past the count are not cleared.
template <class T>
CKT_INLINE Vector load(const T* source, int64_t stride, int64_t count) {
  if (stride == 1 && count >= kLanes) return load(source);
  if (stride == 0) return broadcast(arch::to_float(*source));
  return gather(source, stride, count);
}

template <class T>
CKT_INLINE void store(T* target, int64_t stride, int64_t count, Vector values) {
  if (stride == 1 && count >= kLanes) return store(target, values);
  scatter(target, stride, count, values);
}

// Lane i of the result is lane lanes[i] % kLanes of `values`.
CKT_INLINE Vector permute(Vector values, Integers lanes) {
#if defined(CKT_CPU_AVX512)
  return _mm512_maskz_permutexvar_ps(kAllLanes, __m512i(lanes), values);
#elif defined(CKT_CPU_AVX2)
  return _mm256_permutevar8x32_ps(values, __m256i(lanes));
#else
  lanes &= kLanes - 1;
  return Vector{values[lanes[0]], values[lanes[1]], values[lanes[2]], values[lanes[3]]};
#endif
}

// Within each group of kGroup lanes, interleaves runs of kRun lanes from one half (0 or 1) of a's
// group with those from the same half of b's.
template <int kRun, int kGroup, int kHalf, class Lanes, int... kLane>
CKT_INLINE Lanes interleave(Lanes a, Lanes b, std::integer_sequence<int, kLane...>) {
  return __builtin_shufflevector(
      a, b,
      (kLane / kRun % 2 * kLanes + kLane / kGroup * kGroup + kHalf * kGroup / 2 +
       kLane % kGroup / (2 * kRun) * kRun + kLane % kRun)...);
}

template <int kRun, int kGroup, class Lanes>
CKT_INLINE void interleave(Lanes& a, Lanes& b) {
  constexpr std::make_integer_sequence<int, kLanes> kEveryLane;
  const Lanes low = interleave<kRun, kGroup, 0>(a, b, kEveryLane);
  b = interleave<kRun, kGroup, 1>(a, b, kEveryLane);
  a = low;
}

template <int kDistance>
CKT_INLINE void exchange_blocks(Vector (&rows)[kLanes]) {
  if constexpr (kDistance < kLanes) {
    CKT_CPU_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if ((i & kDistance) == 0) interleave<kDistance, 2 * kDistance>(rows[i], rows[i | kDistance]);
    }
    exchange_blocks<2 * kDistance>(rows);
  }
}

// 4 x 4 blocks first, as shuffles within 128 bits are the cheap ones.
CKT_INLINE void transpose(Vector (&rows)[kLanes]) {
  CKT_CPU_UNROLL
  for (int i = 0; i < kLanes; i += 4) {
    interleave<1, 4>(rows[i], rows[i + 2]);
    interleave<1, 4>(rows[i + 1], rows[i + 3]);
    interleave<1, 4>(rows[i], rows[i + 1]);
    interleave<1, 4>(rows[i + 2], rows[i + 3]);
  }
  exchange_blocks<4>(rows);
}

using FloatQuad = float __attribute__((vector_size(16)));
using BitsQuad = uint32_t __attribute__((vector_size(16)));

// The sum of each vector's lanes.
template <class Lanes>
CKT_INLINE auto sum_lanes(Lanes a, Lanes b, Lanes c, Lanes d) {
  using Quad = Conditional<kSameType<Lanes, Vector>, FloatQuad, BitsQuad>;
  interleave<1, 4>(a, c);
  interleave<1, 4>(b, d);
  a += c;
  b += d;
  interleave<1, 4>(a, b);
  a += b;
  Quad quads[kLanes / 4];
  write_bytes(quads, a);
  CKT_CPU_UNROLL
  for (int i = 1; i < kLanes / 4; ++i) quads[0] += quads[i];
  return quads[0];
}

}  // namespace ckt::cpu::CKT_CPU_ISA
