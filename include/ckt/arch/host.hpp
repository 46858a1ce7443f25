// Scalar maths for the CPU back end and the simulator, free of branches so that loops vectorise.
#pragma once

#include "ckt/core/numbers.hpp"

namespace ckt::arch {

// Like the GPUs' instruction, this gives zero where the result would be subnormal.
CKT_INLINE float exp2(float x) {
  constexpr float kRounder = 0x1.8p23f;  // Adding it leaves the nearest integer in the low bits.
  const float bounded = x < -127.0f ? -127.0f : (x > 128.0f ? 128.0f : x);
  const float shifted = bounded + kRounder;
  const float fraction = bounded - (shifted - kRounder);
  float series = 0.000154619184f;
  series = series * fraction + 0.00133908791f;
  series = series * fraction + 0.00961805549f;
  series = series * fraction + 0.0555035708f;
  series = series * fraction + 0.240226509f;
  series = series * fraction + 0.693147188f;
  return (series * fraction + 1.0f) * bit_cast<float>((bit_cast<uint32_t>(shifted) + 127u) << 23);
}

CKT_INLINE float log2(float x) { return __builtin_log2f(x); }
CKT_INLINE float reciprocal(float x) { return 1.0f / x; }

#ifndef CKT_SIMULATE
template <class T>
CKT_INLINE T global_load(const T* address) {
  return *address;
}
#endif

CKT_INLINE uint32_t pair_halves(uint32_t first, uint32_t second, bool upper) {
  return upper ? first >> 16 | (second & 0xffff0000u) : (first & 0xffffu) | second << 16;
}

CKT_INLINE uint32_t interleave_bytes(uint32_t first, uint32_t second, bool upper) {
  const auto spread = [&](uint32_t word) {
    const uint32_t half = upper ? word >> 16 : word;
    return (half & 0xffu) | (half & 0xff00u) << 8;
  };
  return spread(first) | spread(second) << 8;
}

CKT_INLINE float to_float(float value) { return value; }
CKT_INLINE float to_float(Half value) { return widen(value); }
CKT_INLINE float to_float(BFloat16 value) { return widen(value); }

template <class T>
CKT_INLINE T from_float(float value) {
  if constexpr (kSameType<T, Half>) {
    return round_to_half(value);
  } else if constexpr (kSameType<T, BFloat16>) {
    return round_to_bfloat16(value);
  } else {
    return value;
  }
}

}  // namespace ckt::arch
