// Number types, and conversions in integer arithmetic that keep subnormals and vectorise.
#pragma once

#include "ckt/core/basics.hpp"

namespace ckt {

// int32 is the result of an unscaled int8 product. The types after it are those of indices and
// masks as they come from a caller: no kernel is told them, and no dtype argument names them.
enum class DType : int32_t {
  fp32,
  fp16,
  bf16,
  fp8,
  bf8,
  fp8_fnuz,
  bf8_fnuz,
  int8,
  int32,
  int64,
  boolean
};

struct Half {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

// An 8-bit float. fp8 has three bits of mantissa and bf8 two. OCP's encodings have a negative zero;
// in the FNUZ ones that byte is the only NaN, and the exponent's bias is one more.
template <DType kDType>
struct ByteFloat {
  uint8_t bits;
};

using Fp8 = ByteFloat<DType::fp8>;
using Bf8 = ByteFloat<DType::bf8>;
using Fp8Fnuz = ByteFloat<DType::fp8_fnuz>;
using Bf8Fnuz = ByteFloat<DType::bf8_fnuz>;

CKT_INLINE constexpr int size_of(DType dtype) {
  if (dtype == DType::int64) return 8;
  if (dtype == DType::fp32 || dtype == DType::int32) return 4;
  return dtype == DType::fp16 || dtype == DType::bf16 ? 2 : 1;
}

CKT_INLINE constexpr bool is_byte_float(DType dtype) {
  return dtype >= DType::fp8 && dtype <= DType::bf8_fnuz;
}

template <class T>
inline constexpr DType kDTypeOf = kSameType<T, Half>       ? DType::fp16
                                  : kSameType<T, BFloat16> ? DType::bf16
                                  : kSameType<T, int8_t>   ? DType::int8
                                  : kSameType<T, int32_t>  ? DType::int32
                                                           : DType::fp32;
template <DType kDType>
inline constexpr DType kDTypeOf<ByteFloat<kDType>> = kDType;

// The type in which products of T are summed.
template <class T>
using SumOf = Conditional<kSameType<T, int8_t>, int32_t, float>;

// Integer sums wrap round, as the matrix units' do.
CKT_INLINE float wrapping_sum(float x, float y) { return x + y; }
CKT_INLINE int32_t wrapping_sum(int32_t x, int32_t y) {
  return static_cast<int32_t>(static_cast<uint32_t>(x) + static_cast<uint32_t>(y));
}

// Exact, and exact in bf16 too.
CKT_INLINE float widen_byte(uint32_t bits, DType dtype) {
  const bool is_fnuz = dtype == DType::fp8_fnuz || dtype == DType::bf8_fnuz;
  const bool is_fp8 = dtype == DType::fp8 || dtype == DType::fp8_fnuz;
  const uint32_t mantissa_bits = is_fp8 ? 3 : 2;
  const uint32_t bias = (is_fp8 ? 7 : 15) + is_fnuz;
  const uint32_t magnitude = bits & 0x7fu;
  const float least = bit_cast<float>((128 - bias - mantissa_bits) << 23);
  const uint32_t subnormal =
      bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(magnitude)) * least);
  const uint32_t normal = (magnitude << (23 - mantissa_bits)) + ((127 - bias) << 23);
  const uint32_t largest = is_fnuz ? 0x7f : is_fp8 ? 0x7e : 0x7b;
  const uint32_t infinity = dtype == DType::bf8 ? 0x7c : 0x100;
  const uint32_t lone_nan = is_fnuz ? 0x80 : 0x100;
  uint32_t result = magnitude >> mantissa_bits ? normal : subnormal;
  result = magnitude > largest || bits == lone_nan ? 0x7fc00000u : result;
  result = magnitude == infinity ? 0x7f800000u : result;
  return bit_cast<float>(result | (bits & 0x80u) << 24);
}

template <DType kDType>
CKT_INLINE float widen(ByteFloat<kDType> value) {
  return widen_byte(value.bits, kDType);
}

CKT_INLINE float widen(BFloat16 value) { return bit_cast<float>(uint32_t{value.bits} << 16); }

CKT_INLINE float widen(Half value) {
  const uint32_t magnitude = value.bits & 0x7fffu;
  const uint32_t sign = (value.bits & 0x8000u) << 16;
  const uint32_t rebias = magnitude >= 0x7c00u ? 0x70000000u : 0x38000000u;
  const uint32_t subnormal =
      bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24f);
  return bit_cast<float>(sign | (magnitude < 0x400u ? subnormal : (magnitude << 13) + rebias));
}

// To nearest, ties to even.
CKT_INLINE BFloat16 round_to_bfloat16(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value);
  const uint32_t rounded = bits + 0x7fffu + ((bits >> 16) & 1u);
  return {static_cast<uint16_t>((value != value ? bits | 0x400000u : rounded) >> 16)};
}

// To nearest, ties to even.
CKT_INLINE Half round_to_half(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffffu;
  // Near 0.5 a float's last place is 2^-24, a subnormal half's, so the adder does the rounding.
  const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - 0x3f000000u;
  const uint32_t normal = (magnitude - 0x38000000u + 0xfffu + ((magnitude >> 13) & 1u)) >> 13;
  const uint32_t finite = magnitude < 0x38800000u ? subnormal : smaller(normal, 0x7c00u);
  const uint32_t result = magnitude > 0x7f800000u ? 0x7e00u : finite;
  return {static_cast<uint16_t>(result | ((bits >> 16) & 0x8000u))};
}

// To nearest, ties to even. What is too large, infinity too, becomes 448.
CKT_INLINE Fp8 round_to_fp8(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value);
  const uint32_t magnitude = smaller(bits & 0x7fffffffu, 0x43e00000u);
  // Near 2^14 a float's last place is 2^-9, a subnormal's.
  const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0x1p14f) - 0x46800000u;
  const uint32_t normal = (magnitude - 0x3c000000u + 0x7ffffu + ((magnitude >> 20) & 1u)) >> 20;
  const uint32_t finite = magnitude < 0x3c800000u ? subnormal : normal;
  return {static_cast<uint8_t>((value != value ? 0x7fu : finite) | ((bits >> 24) & 0x80u))};
}

}  // namespace ckt
