// Bias and rounding, and the second launch of backward weight.
#pragma once

#include "ckt/math/activation.hpp"
#include "ckt/wave/narrow/window.hpp"

namespace ckt::narrow {

// Zero beyond `count`, or where there is no bias.
template <class T, int N>
CKT_DEVICE Array<float, N> load_bias(const Finish& finish, int32_t channel, int count) {
  if (!finish.bias) return {};
  const int64_t offset = channel * finish.bias_stride;
  if (kSameType<T, float> || finish.bias_is_fp32) {
    const float* first = static_cast<const float*>(finish.bias) + offset;
    return math::load_run<float, N>(first, finish.bias_stride, count, false);
  }
  const T* first = static_cast<const T*>(finish.bias) + offset;
  return math::load_run<T, N>(first, finish.bias_stride, count, false);
}

template <class T, int N>
CKT_DEVICE Array<T, N> rounded(const Array<float, N>& values) {
  if constexpr (kSameType<T, float>) {
    return values;
  } else {
    Array<uint32_t, N / 2> pairs;
    CKT_UNROLL
    for (int i = 0; i < N / 2; ++i)
      pairs[i] = arch::round_pair<T>(values[2 * i], values[2 * i + 1]);
    return bit_cast<Array<T, N>>(pairs);
  }
}

// Teams of lanes take turns at the slots, and their totals are added in order. It is part of the
// kernel that wrote the slots, as a code object of its own would cost more to build than it saves.
template <class Config>
CKT_DEVICE void add_up(const Partials& partials, const Filter& filter, arch::Lds lds) {
  using Element = typename Config::Element;
  constexpr uint32_t kTeams = Config::threads / kSumsPerBlock, kBatch = 16;
  const uint32_t thread = arch::thread_index(), team = thread / kSumsPerBlock;
  const uint32_t index = arch::block_index() * kSumsPerBlock + thread % kSumsPerBlock;

  uint32_t rest = index;
  const auto next_digit = [&](const FastDivisor& base) -> int64_t {
    const uint32_t before = rest;
    rest = base.quotient(rest);
    return before - rest * base.divisor;
  };
  const int64_t output = next_digit(partials.padded_outputs), group = next_digit(partials.groups);
  const int64_t input = next_digit(partials.inputs), column = next_digit(filter.columns);
  const bool exists = index < partials.slot_size && output < filter.outputs;

  arch::wait_for_previous_kernel();
  float total = 0;
  CKT_KEEP_ROLLED
  for (uint32_t first = team; exists && first < partials.slots; first += kTeams * kBatch) {
    float batch[kBatch] = {};
    CKT_UNROLL
    for (uint32_t i = 0; i < kBatch; ++i) {
      const uint32_t slot = first + i * kTeams;
      if (slot < partials.slots) {
        batch[i] = arch::global_load(partials.data + (slot * partials.slot_size + index));
      }
    }
    CKT_UNROLL
    for (uint32_t i = 0; i < kBatch; ++i) total += batch[i];
  }
  arch::lds_store<4>(lds, thread * 4, bit_cast<arch::Words<4>>(total));
  arch::block_barrier();
  if (arch::wave_index() != 0) return;
  total = 0;
  CKT_UNROLL
  for (uint32_t i = 0; i < kTeams; ++i) {
    total +=
        bit_cast<float>(arch::lds_load<4>(lds, (i * kSumsPerBlock + thread % kSumsPerBlock) * 4));
  }
  if (team != 0 || !exists) return;
  arch::global_store(static_cast<Element*>(filter.data) + group * filter.group_stride +
                         output * filter.output_stride + input * filter.input_stride +
                         rest * filter.row_stride + column * filter.column_stride,
                     arch::from_float<Element>(total));
}

}  // namespace ckt::narrow
