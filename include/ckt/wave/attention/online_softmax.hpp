// The softmax of a wave's rows, taken a block of keys at a time.
#pragma once

#include "ckt/math/softmax.hpp"
#include "ckt/wave/attention/sums.hpp"

namespace ckt::wave {

template <class Layout, int kRows>
class OnlineSoftmax {
  static constexpr int kOwnRows = kRows / Layout::kSide * Layout::kLaneRows;

 public:
  // Scores will lack the positive factor `scale`, which costs nothing here.
  CKT_DEVICE explicit OnlineSoftmax(float scale)
      : scale_(scale), exponent_scale_(smaller(scale * math::kLog2E, __FLT_MAX__)) {}

  // Turns scores into weights, and shrinks the output so far where a row has a new maximum.
  template <int kKeys, int kColumns>
  CKT_DEVICE void step(const Lane& lane, Sums<Layout, kRows, kKeys>& scores,
                       Sums<Layout, kRows, kColumns>& output) {
    float maxima[kOwnRows];
    bool has_risen = false;
    CKT_UNROLL
    for (int own = 0; own < kOwnRows; ++own) {
      maxima[own] = Layout::row_maximum(scores.own_maximum(own));
      has_risen |= maxima[own] > rows_[own].maximum;
    }
    if (arch::any_lane(has_risen)) {
      float factors[kOwnRows];
      CKT_UNROLL
      for (int own = 0; own < kOwnRows; ++own) {
        const float previous = rows_[own].maximum;
        rows_[own].maximum = __builtin_fmaxf(previous, maxima[own]);
        factors[own] = weight_of(previous, own);
        rows_[own].sum *= factors[own];
      }
      output.update(lane, [&](float sum, int own, int) { return sum * factors[own]; });
    }
    scores.update(lane, [&](float score, int own, int) { return weight_of(score, own); });
    CKT_UNROLL
    for (int own = 0; own < kOwnRows; ++own) {
      rows_[own].sum += scores.own_sum(own);
      arch::compute_now(
          rows_[own].sum);  // Or the weights are copied, in case dropout changes them.
    }
  }

  // Of the whole row, in natural units. All lanes make the call.
  CKT_DEVICE math::SoftmaxState state(int own) const {
    return {rows_[own].maximum * scale_, Layout::row_sum(rows_[own].sum)};
  }

 private:
  // One multiply-add would leave a large maximum's rounding error in the exponent.
  CKT_DEVICE float weight_of(float score, int own) const {
    return arch::exp2((score - rows_[own].base()) * exponent_scale_);
  }

  float scale_;
  float exponent_scale_;               // Finite, or the maximum itself would give NaN.
  math::SoftmaxState rows_[kOwnRows];  // Unscaled, and with only the lane's part of the sum.
};

}  // namespace ckt::wave
