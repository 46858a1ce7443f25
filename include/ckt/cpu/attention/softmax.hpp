// The online softmax of a vector of rows.
#pragma once

#include "ckt/cpu/attention/scores.hpp"

namespace ckt::cpu::CKT_CPU_ISA::attention {

// Gives b if either is NaN.
CKT_INLINE Vector greater_of(Vector a, Vector b) { return a > b ? a : b; }

CKT_INLINE bool any(Integers holds) {
#if defined(CKT_CPU_AVX512)
  return _mm512_movepi32_mask(__m512i(holds)) != 0;
#else
  uint64_t parts[kLanes / 2], all = 0;
  write_bytes(parts, holds);
  CKT_CPU_UNROLL
  for (const uint64_t part : parts) all |= part;
  return all != 0;
#endif
}

// 2^x for x below 127, within 2 units in the last place. It is exact at 0, and zero where it would
// be subnormal, as those are slow. The polynomials are minimax fits.
template <bool kProcessorFlushes = false>
CKT_INLINE Vector exp2(Vector x) {
#if defined(CKT_CPU_AVX512)
  const Vector fraction =
      _mm512_maskz_reduce_ps(kAllLanes, x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  constexpr float kSeries[] = {0.00186713098f, 0.00901702791f, 0.0557999164f,
                               0.240164444f,   0.693151295f,   1};
#else
  // Adding this leaves the exponent's field, for the nearest integer, in the low bits.
  constexpr float kRounder = 0x1.8p23f + 127;
  x = greater_of(broadcast(-127), x);
  const Vector shifted = x + kRounder;
  const Vector fraction = x - (shifted - kRounder);
  constexpr float kSeries[] = {0.00132647273f, 0.00967151299f, 0.0555073358f,
                               0.240222424f,   0.693147004f,   1};
#endif
  Vector series = broadcast(kSeries[0]);
  CKT_CPU_UNROLL
  for (int i = 1; i < 6; ++i) series = multiply_add(series, fraction, broadcast(kSeries[i]));
#if defined(CKT_CPU_AVX512)
  const __mmask16 is_normal =
      kProcessorFlushes ? kAllLanes : _mm512_cmp_ps_mask(x, broadcast(-126), _CMP_NLT_UQ);
  return _mm512_maskz_scalef_ps(is_normal, series, x);
#else
  return series * Vector(Bits(shifted) << 23);
#endif
}

// Two keys' weights as one word of bf16. A NaN may be lost, but the row's sum keeps it.
CKT_INLINE Vector pair_weights(Vector first, Vector second) {
  const Bits low = Bits(first) + 0x8000u, high = Bits(second) + 0x8000u;
#if defined(CKT_CPU_AVX512)
  const Bits upper_bytes = {0x0302, 0x0706, 0x0b0a, 0x0f0e, 0x0302, 0x0706, 0x0b0a, 0x0f0e,
                            0x0302, 0x0706, 0x0b0a, 0x0f0e, 0x0302, 0x0706, 0x0b0a, 0x0f0e};
  return Vector(_mm512_mask_shuffle_epi8(__m512i(high), 0x3333333333333333, __m512i(low),
                                         __m512i(upper_bytes)));
#else
  return Vector(low >> 16 | (high & 0xffff0000u));
#endif
}

// How a task's tiles become weights.
struct Weighing {
  CKT_INLINE explicit Weighing(const ForwardTask& task)
      // The backward pass rounds its scores, and statistics must be of the very same ones.
      : is_plain(has_plain_scores(*task.problem) && !task.statistics),
        changes_weights(task.problem->dropout.threshold || task.problem->descale_v.factors.data),
        unit(is_plain ? scale_of(*task.problem) : 1),
        to_exponent(unit * math::kLog2E) {}

  bool is_plain;
  bool changes_weights;
  float unit;  // A tile's value times this is its score.
  float to_exponent;
};

struct SoftmaxLanes {
  // The greatest value so far, or with pairs at most kSlack below it as an exponent. Sums then
  // need rescaling so rarely that the matrix unit does not wait for it.
  static constexpr float kSlack = 6;
  Vector maximum;
  Vector sum;
  RowLanes rows;

  CKT_INLINE void start(const AttentionTask& task, int64_t first_row) {
    maximum = broadcast(-kInfinity);
    sum = Vector{};
    rows.set(task, first_row);
  }

  CKT_INLINE Vector base() const { return maximum == -kInfinity ? Vector{} : maximum; }

  // Turns products into scores, and takes in their maximum. If it says so, what has been summed
  // must shrink by `factor`. `sum` has.
  __attribute__((noinline)) bool score(const AttentionTask& task, const Weighing& weighing,
                                       const Column& column, Vector& factor) {
    if (!weighing.is_plain) scale_and_cap(task, rows, column);
    add_terms_and_mask(task, rows, column);
    const Vector greatest = greatest_of(column);
    const Integers rises =
        kHasPairs ? (greatest - maximum) * weighing.to_exponent > kSlack : greatest > maximum;
    if (!any(rises)) return false;
    const Vector previous = maximum;
    maximum = rises ? greatest : maximum;
    factor = exp2((previous - base()) * weighing.to_exponent);
    sum *= factor;
    return true;
  }

  // Turns scores into weights, and adds them up. With kPairs, two keys' word replaces the first.
  template <bool kPairs>
  __attribute__((noinline)) void weigh(const AttentionTask& task, const Weighing& weighing,
                                       const Column& column) {
    if (kPairs && weighing.changes_weights) {
      weigh<false>(task, weighing, column);
      for (int key = column.keys.begin; key < column.keys.end; key += 2) {
        store(column.at(key), pair_weights(load(column.at(key)), load(column.at(key + 1))));
      }
      return;
    }
    const Vector subtrahend = base(), to_exponent = broadcast(weighing.to_exponent);
    const auto weight = [&](const float* scores) CKT_CPU_INLINED {
      return exp2((load(scores) - subtrahend) * to_exponent);
    };
    const int64_t stride = column.stride;
    float* place = column.data;
    Vector added = {};
    int left = column.keys.end - column.keys.begin;
    for (; left >= 2; left -= 2, place += 2 * stride) {
      const Vector first = weight(place), second = weight(place + stride);
      added += first + second;
      store(place, kPairs ? pair_weights(first, second) : first);
      if (!kPairs) store(place + stride, second);
    }
    if (!kPairs && left > 0) {
      store(place, weight(place));
      added += load(place);
    }
    sum += added;
    if (!weighing.changes_weights) return;
    drop(task, rows, column);
    descale_keys(task.problem->descale_v, task, column);
  }

 private:
  // Passes over NaN.
  CKT_INLINE Vector greatest_of(const Column& column) const {
    Vector greatest[4] = {maximum, maximum, maximum, maximum};
    const float* place = column.data;
    int left = column.keys.end - column.keys.begin;
    for (; left >= 4; left -= 4) {
      CKT_CPU_UNROLL
      for (int i = 0; i < 4; ++i, place += column.stride) {
        greatest[i] = greater_of(load(place), greatest[i]);
      }
    }
    for (; left > 0; --left, place += column.stride) {
      greatest[0] = greater_of(load(place), greatest[0]);
    }
    return greater_of(greater_of(greatest[0], greatest[1]), greater_of(greatest[2], greatest[3]));
  }
};

}  // namespace ckt::cpu::CKT_CPU_ISA::attention
