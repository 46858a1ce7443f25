// A place among a phase's (tap, channel) pairs.
#pragma once

#include "ckt/map/conv_plan.hpp"

namespace ckt::wave {

// A number whose digits are the tap along each axis, and the channel. The first has no limit.
struct Tap {
  uint32_t along[kConvAxes];
  uint32_t channel;

  // The phase has taps.
  CKT_DEVICE static Tap at(uint32_t index, const map::PhaseTaps& taps, const FastDivisor& pitch) {
    index = smaller(index, 0x7fffffffu);  // Both are past the end.
    Tap tap;
    uint32_t rest = pitch.quotient(index);
    tap.channel = index - rest * pitch.divisor;
    CKT_UNROLL
    for (int a = kConvAxes - 1; a > 0; --a) {
      const auto count = static_cast<uint32_t>(taps.runs[a].count);
      tap.along[a] = rest % count;
      rest /= count;
    }
    tap.along[0] = rest;
    return tap;
  }

  // No digit of `other` is above its radix.
  CKT_DEVICE void add(const Tap& other, const map::PhaseTaps& taps, uint32_t pitch) {
    bool carry = false;
    const auto add_digit = [&](uint32_t& digit, uint32_t addend, uint32_t radix) {
      digit += addend + carry;
      carry = digit >= radix;
      digit = smaller(digit, digit - radix);
    };
    add_digit(channel, other.channel, pitch);
    CKT_UNROLL
    for (int a = kConvAxes - 1; a > 0; --a) add_digit(along[a], other.along[a], taps.runs[a].count);
    along[0] += other.along[0] + carry;
  }

  CKT_DEVICE bool exists(const map::PhaseTaps& taps) const {
    return along[0] < static_cast<uint32_t>(taps.runs[0].count);
  }
};

}  // namespace ckt::wave
