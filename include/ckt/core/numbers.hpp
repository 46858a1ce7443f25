// Number types, and conversions in integer arithmetic that keep subnormals and vectorise.
#pragma once

#include "ckt/core/basics.hpp"

namespace ckt {

struct Half {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

enum class DType : int32_t { fp32, fp16, bf16 };

CKT_INLINE constexpr int size_of(DType dtype) { return dtype == DType::fp32 ? 4 : 2; }

template <class T>
inline constexpr DType kDTypeOf = kSameType<T, Half>       ? DType::fp16
                                  : kSameType<T, BFloat16> ? DType::bf16
                                                           : DType::fp32;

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

}  // namespace ckt
