// Division by a run-time constant as a multiply and a shift: GPUs have no integer divider.
#pragma once

#include "ckt/core/basics.hpp"

namespace ckt {

// Exact for divisors from 1 to 2^31 and dividends below 2^31.
struct FastDivisor {
  uint32_t divisor = 1;
  uint32_t multiplier = 1;
  uint32_t shift = 0;

  static constexpr FastDivisor of(uint32_t divisor) {
    uint32_t shift = 0;
    while ((uint64_t{1} << shift) < divisor) ++shift;
    const uint64_t excess = (uint64_t{1} << shift) - divisor;
    return {divisor, static_cast<uint32_t>((excess << 32) / divisor + 1), shift};
  }

  CKT_INLINE constexpr uint32_t quotient(uint32_t dividend) const {
    return (static_cast<uint32_t>((uint64_t{dividend} * multiplier) >> 32) + dividend) >> shift;
  }
};

}  // namespace ckt
