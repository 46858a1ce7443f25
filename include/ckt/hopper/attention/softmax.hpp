// The online softmax of a lane's two rows, with as few instructions a score as will do.
#pragma once

#include "ckt/hopper/attention/fragments.hpp"
#include "ckt/math/softmax.hpp"

namespace ckt::hopper {

// A row's reference is not its maximum, but trails it by up to kSlack powers of two. So after the
// first block it seldom moves, and most blocks neither trade maxima nor rescale the output.
class RowSoftmax {
 public:
  struct Row {
    float reference = -math::kInfinity;
    float sum = 0;  // Of this lane's weights.
  };

  CKT_DEVICE Row row(int half) const { return rows_[half]; }

  // Turns scores into weights, exp2(rate * (score - reference)); `rate` is positive. Gives whether
  // earlier sums of values must be multiplied by `factors`.
  template <int N>
  CKT_DEVICE bool weigh(float (&scores)[N], float rate, float (&factors)[2]) {
    float greatest[4] = {scores[0], scores[1], scores[2], scores[3]};
    CKT_UNROLL
    for (int e = 4; e < N; ++e) greatest[e % 4] = __builtin_fmaxf(greatest[e % 4], scores[e]);
    const float maxima[] = {__builtin_fmaxf(greatest[0], greatest[1]),
                            __builtin_fmaxf(greatest[2], greatest[3])};
    float bases[] = {bases_[0], bases_[1]};
    const bool moves = arch::any_lane(!(is_near(maxima[0], 0, rate) & is_near(maxima[1], 1, rate)));
    if (moves) move_references(scores, maxima, rate, bases, factors);

    CKT_UNROLL
    for (int e = 0; e < N; ++e) scores[e] = arch::exp2(scores[e] * rate - bases[half_of(e)]);
    CKT_UNROLL
    for (int e = 0; e < N; ++e) rows_[half_of(e)].sum += scores[e];
    return moves;
  }

 private:
  static constexpr float kSlack = 6;

  CKT_DEVICE bool is_near(float score, int half, float rate) const {
    return score * rate - bases_[half] <= kSlack;
  }

  template <int N>
  CKT_DEVICE void move_references(float (&scores)[N], const float (&maxima)[2], float rate,
                                  float (&bases)[2], float (&factors)[2]) {
    float shifts[2];
    CKT_UNROLL
    for (int half = 0; half < 2; ++half) {
      Row& row = rows_[half];
      const float maximum =
          across_quad(maxima[half], [](float x, float y) { return __builtin_fmaxf(x, y); });
      // A row's own scores alone decide, so that its bits do not depend on its neighbours.
      const bool moves = !is_near(maximum, half, rate) && maximum > row.reference;
      factors[half] = moves ? arch::exp2((row.reference - maximum) * rate) : 1.0f;
      row.reference = moves ? maximum : row.reference;
      row.sum *= factors[half];
      const float base = row.reference * rate;
      const bool is_fine = __builtin_fabsf(base) <= kGreatestExponent;
      bases_[half] = is_fine ? base : -math::kInfinity;
      bases[half] = is_fine ? base : 0.0f;
      shifts[half] = is_fine || row.reference == -math::kInfinity ? 0.0f : row.reference;
    }
    if (CKT_RARELY(arch::any_lane(shifts[0] != 0 || shifts[1] != 0))) {
      CKT_UNROLL
      for (int e = 0; e < N; ++e) scores[e] -= shifts[half_of(e)];
    }
  }

  Row rows_[2];
  // rate * reference; or -inf, to which no score is near, if the row needs care at every block.
  float bases_[2] = {-math::kInfinity, -math::kInfinity};
};

}  // namespace ckt::hopper
