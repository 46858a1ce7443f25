// Conversions for targets that lack the instruction. They build on the target's own, so its
// header includes this one below those.
#pragma once

namespace ckt::arch {

template <bool kKeepsNan>
CKT_DEVICE uint32_t round_pair_to_bfloat16(float first, float second) {
  const auto rounded = [](float value) {
    const uint32_t bits = bit_cast<uint32_t>(value);
    return kKeepsNan && value != value ? 0x7fc00000u : bits + 0x7fffu + (bits >> 16 & 1u);
  };
  return pair_halves(rounded(first), rounded(second), true);
}

// Moved down one bit, an fp8's exponent and mantissa are those of the fp16 that is 2^8 times less,
// subnormals too. Only NaN, whose seven bits are all set, needs the exponent's top bit.
CKT_DEVICE Array<float, 4> widen_fp8_through_half(uint32_t word) {
  constexpr uint32_t kTops = 0x80808080u;
  const uint32_t nans = ((word & ~kTops) + 0x01010101u) & kTops;
  const uint32_t upper_bytes = (word & kTops) | ((word & 0x7e7e7e7eu) | nans) >> 1;
  const uint32_t lower_bytes = word << 7 & kTops;
  Array<float, 4> values;
  CKT_UNROLL
  for (int i = 0; i < 4; ++i) {
    const uint32_t halves = interleave_bytes(lower_bytes, upper_bytes, i / 2);
    values[i] = to_float(Half{static_cast<uint16_t>(halves >> i % 2 * 16)}) * 256.0f;
  }
  return values;
}

}  // namespace ckt::arch
