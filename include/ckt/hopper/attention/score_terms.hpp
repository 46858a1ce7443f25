// Short ways to math/scores.hpp's results, for the layout of wgmma's sums.
#pragma once

#include "ckt/hopper/attention/fragments.hpp"

namespace ckt::hopper {

// kRowsAreKeys tells which of a value's two positions rises along its row.
template <bool kRowsAreKeys, int N, class Places>
CKT_DEVICE void add_alibi(float (&scores)[N], const HeadValues& slopes,
                          const map::Sequence& sequence, const Places& places) {
  if (!slopes.data) return;
  CKT_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int first = 2 * half;
    const float slope = math::read(slopes, sequence.index, places.head(first));
    const int ahead = places.key(first) - places.query(first) - sequence.band.diagonal;
    const auto distance = static_cast<float>(kRowsAreKeys ? -ahead : ahead);
    CKT_UNROLL
    for (int e = 0; e < N; ++e) {
      if (half_of(e) == half) scores[e] -= slope * __builtin_fabsf(distance + column_of(e));
    }
  }
}

// For rows that are queries. Where the bias is dense along the keys, a lane reads its pairs at
// constant offsets, and asks for the next block's.
template <int N, class Places>
CKT_DEVICE void add_bias(float (&scores)[N], const BiasRef& bias, int64_t sequence,
                         const Places& places) {
  const TensorRef& values = bias.values;
  if (!values.data) return;
  const int bytes = size_of(values.dtype);
  const char* rows[2];
  CKT_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int query = smaller(places.query(2 * half), bias.last_query);
    rows[half] =
        static_cast<const char*>(values.data) +
        bytes * (sequence * values.entry_stride + places.head(2 * half) * values.head_stride +
                 query * values.row_stride + places.key(0));
  }
  const uintptr_t starts =
      reinterpret_cast<uintptr_t>(rows[0]) | reinterpret_cast<uintptr_t>(rows[1]);
  if (CKT_RARELY(arch::any_lane(values.column_stride != 1 || starts & (2 * bytes - 1) ||
                                places.key(N - 1) > bias.last_key))) {
    return math::add_bias<N>(scores, bias, sequence, places);
  }
  if (places.key(0) + 2 * N <= bias.last_key) {
    arch::prefetch_to_l1(rows[0] + 2 * N * bytes);
    arch::prefetch_to_l1(rows[1] + 2 * N * bytes);
  }

  const auto add_pairs = [&]<class T>(T, auto add) {
    CKT_UNROLL
    for (int e = 0; e < N; e += 2) {
      const auto pair = arch::global_load(reinterpret_cast<const Array<T, 2>*>(rows[half_of(e)]) +
                                          column_of(e) / 2);
      scores[e] = add(scores[e], pair[0]);
      scores[e + 1] = add(scores[e + 1], pair[1]);
    }
  };
  const auto add_number = [](float score, auto term) {
    return math::with_bias(score, arch::to_float(term));
  };
  if (bias.is_boolean) {
    add_pairs(uint8_t{},
              [](float score, uint8_t keeps) { return keeps ? score : -math::kInfinity; });
  } else if (values.dtype == DType::fp32) {
    add_pairs(float{}, add_number);
  } else if (values.dtype == DType::fp16) {
    add_pairs(Half{}, add_number);
  } else {
    add_pairs(BFloat16{}, add_number);
  }
}

}  // namespace ckt::hopper
