// Weighs one tile of scores on the vector units while the matrix unit works on others.
#pragma once

#include "ckt/cpu/attention/softmax.hpp"

#if defined(CKT_CPU_AMX_BF16)
namespace ckt::cpu::CKT_CPU_ISA::attention {

// The matrix unit reads subnormal weights as zero anyway, and exp2 saves a comparison.
class FlushedResults {
 public:
  CKT_INLINE FlushedResults() { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON); }
  FlushedResults(const FlushedResults&) = delete;
  CKT_INLINE ~FlushedResults() { _mm_setcsr(saved_); }

 private:
  const unsigned saved_ = _mm_getcsr();
};

// weigh_during() scales and subtracts in one step, which is off by the rounding of this product.
CKT_INLINE bool has_small_base(const SoftmaxLanes& lanes, const Weighing& weighing) {
  const Vector exponent = lanes.base() * weighing.to_exponent;
  return !any((exponent > 256) | (exponent < -256));
}

// Does what SoftmaxLanes::weigh<true>() does, to a panel, in even shares between the products'
// steps.
__attribute__((noinline)) inline void weigh_during(const MatrixProduct* products, int count,
                                                   FetchList& fetches, const Weighing& weighing,
                                                   SoftmaxLanes* lanes, float* scores, int keys) {
  const Vector to_exponent = broadcast(weighing.to_exponent);
  const Vector left_offset = -lanes[0].base() * to_exponent;
  const Vector right_offset = -lanes[1].base() * to_exponent;
  Vector left_sum = {}, right_sum = {};
  const float* const end = scores + keys * kTileColumns;
  const auto weigh_until = [&](const float* due) CKT_CPU_INLINED {
#pragma GCC unroll 1
    for (; scores < due; scores = unknown(scores + 2 * kTileColumns)) {
      Vector x[4];
      CKT_CPU_UNROLL
      for (int i = 0; i < 4; ++i) {
        x[i] = multiply_add(load(scores + i * kLanes), to_exponent,
                            i % 2 ? right_offset : left_offset);
      }
      raise_two_to<true>(x);
      left_sum += x[0] + x[2];
      right_sum += x[1] + x[3];
      store(scores, pair_weights(x[0], x[2]));
      store(scores + kLanes, pair_weights(x[1], x[3]));
    }
  };
  const int steps = (count > 0 ? products[0].steps() : 1) + (count > 1 ? products[1].steps() : 0);
  const int64_t floats_per_step = keys * kTileColumns / steps;
  const float* due = scores;
#pragma GCC unroll 1
  for (int i = 0; i < count; ++i) {
    multiply(products[i], fetches, [&]() CKT_CPU_INLINED { weigh_until(due += floats_per_step); });
  }
  weigh_until(end);
  lanes[0].sum += left_sum;
  lanes[1].sum += right_sum;
}

}  // namespace ckt::cpu::CKT_CPU_ISA::attention
#endif
