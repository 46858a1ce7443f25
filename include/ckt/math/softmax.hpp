// One row of an online softmax. Scores are in natural units, and the maximum is subtracted before
// they are scaled for exp2: the other way round, a finite bias could overflow and so mask.
#pragma once

#include "ckt/math/activation.hpp"

namespace ckt::math {

struct SoftmaxState {
  static constexpr float kNothing = -__builtin_huge_valf();

  float maximum = kNothing;
  float sum = 0;  // Of exp(score - maximum).

  // What to subtract from scores. While all are masked, that must not give NaN.
  CKT_DEVICE float base() const { return maximum == kNothing ? 0.0f : maximum; }
  CKT_DEVICE float weight_of(float score) const { return arch::exp2((score - base()) * kLog2E); }

  // Gives the factor by which all that was summed so far shrinks. `sum` has had it.
  CKT_DEVICE float raise_to(float candidate) {
    const float previous = maximum;
    maximum = __builtin_fmaxf(maximum, candidate);
    const float factor = weight_of(previous);
    sum *= factor;
    return factor;
  }

  struct Result {
    float factor;  // From the sum of weighted values to the output.
    float lse;
  };

  // `sum` must be the whole row's. With no sink, pass kNothing.
  CKT_DEVICE Result finish(float sink) {
    const float factor = raise_to(sink);
    sum += weight_of(sink);
    if (sum == 0) return {0, kNothing};
    return {factor * arch::reciprocal(sum), maximum + 0.693147181f * arch::log2(sum)};
  }
};

}  // namespace ckt::math
