// The steps from q.k to a score, over a lane's fragment. Each option is one uniform branch.
//
// `places` tells where value e lies: places.head(e), places.query(e) and places.key(e). Heads must
// exist; queries and keys may lie past the end.
#pragma once

#include "ckt/map/sequences.hpp"
#include "ckt/math/activation.hpp"
#include "ckt/math/dropout.hpp"

namespace ckt::math {

inline constexpr float kInfinity = __builtin_huge_valf();
inline constexpr float kLn2 = 0.693147181f;

CKT_DEVICE float read(const HeadValues& values, int64_t sequence, int head) {
  const int64_t offset = sequence * values.sequence_stride + head * values.head_stride;
  if (values.dtype == DType::fp32) {
    return arch::global_load(static_cast<const float*>(values.data) + offset);
  }
  const uint16_t bits = arch::global_load(static_cast<const uint16_t*>(values.data) + offset);
  return values.dtype == DType::fp16 ? arch::to_float(Half{bits}) : arch::to_float(BFloat16{bits});
}

// From q.k to the score before any bias. The cap's derivative is 1 - (result / softcap)^2.
template <int N, class Scores>
CKT_DEVICE void scale_and_cap(Scores& scores, float scale, float softcap) {
  if (softcap == 0) {
    CKT_UNROLL
    for (int e = 0; e < N; ++e) scores[e] *= scale;
  } else {
    const float factor = scale * arch::reciprocal(softcap);
    CKT_UNROLL
    for (int e = 0; e < N; ++e) scores[e] = softcap * tanh(scores[e] * factor);
  }
}

// A masked key has no effect, even if its score is NaN.
CKT_DEVICE float with_bias(float score, float term) {
  return term == -kInfinity ? term : score + term;
}

template <int N, class Bits, class Scores, class Places, class ToFloat>
CKT_DEVICE void add_bias_of(Scores& scores, const BiasRef& bias, int64_t sequence,
                            const Places& places, ToFloat to_float) {
  CKT_UNROLL
  for (int e = 0; e < N; ++e) {
    const Bits* row = bias.values.row<const Bits>(sequence, places.head(e),
                                                  smaller(places.query(e), bias.last_query));
    const float term = to_float(
        arch::global_load(row + smaller(places.key(e), bias.last_key) * bias.values.column_stride));
    scores[e] = with_bias(scores[e], term);
  }
}

template <int N, class Scores, class Places>
CKT_DEVICE void add_bias(Scores& scores, const BiasRef& bias, int64_t sequence,
                         const Places& places) {
  if (!bias.values.data) return;
  if (bias.is_boolean) {
    add_bias_of<N, uint8_t>(scores, bias, sequence, places,
                            [](uint8_t keeps) { return keeps ? 0.0f : -kInfinity; });
  } else if (bias.values.dtype == DType::fp32) {
    add_bias_of<N, float>(scores, bias, sequence, places, [](float term) { return term; });
  } else {
    // A closure that held a bool would go through scratch.
    const DType dtype = bias.values.dtype;
    add_bias_of<N, uint16_t>(scores, bias, sequence, places, [=](uint16_t bits) {
      return dtype == DType::fp16 ? arch::to_float(Half{bits}) : arch::to_float(BFloat16{bits});
    });
  }
}

template <int N, class Scores, class Places>
CKT_DEVICE void add_alibi(Scores& scores, const HeadValues& slopes, int64_t sequence, int diagonal,
                          const Places& places) {
  if (!slopes.data) return;
  float slope = 0;
  CKT_UNROLL
  for (int e = 0; e < N; ++e) {
    if (e == 0 || places.head(e) != places.head(e - 1))
      slope = read(slopes, sequence, places.head(e));
    const auto distance = static_cast<float>(places.key(e) - places.query(e) - diagonal);
    scores[e] -= slope * __builtin_fabsf(distance);
  }
}

// Calls drop(e) for each value that dropout drops. The caller applies `kept_scale`.
template <int N, class Places, class Drop>
CKT_DEVICE void for_each_dropped(const Dropout& dropout, int64_t sequence, const Places& places,
                                 Drop drop) {
  if (!dropout.threshold) return;
  const int64_t* state = dropout.state;
  const uint64_t seed = state ? arch::global_load(state) : dropout.seed;
  const uint64_t offset = state ? arch::global_load(state + dropout.state_stride) : dropout.offset;
  CKT_UNROLL
  for (int e = 0; e < N; ++e) {
    const auto stream = DropoutStream::of(seed, offset, sequence, places.head(e));
    const uint32_t bits =
        DropoutStream::bits(stream.query_word(places.query(e)), stream.key_word(places.key(e)));
    if (bits < dropout.threshold) drop(e);
  }
}

}  // namespace ckt::math
