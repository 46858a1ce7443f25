// The online softmax of a vector of rows.
#pragma once

#include "ckt/cpu/attention/scores.hpp"

namespace ckt::cpu::CKT_CPU_ISA::attention {

// Gives b if either is NaN. Given a constant, GCC 12 would compare and blend.
CKT_INLINE Vector greater_of(Vector a, Vector b) {
#if defined(CKT_CPU_AVX2)
  return _mm256_max_ps(a, b);
#else
  return a > b ? a : b;
#endif
}

// Gives b if either is NaN.
CKT_INLINE Vector lesser_of(Vector a, Vector b) {
#if defined(CKT_CPU_AVX2)
  return _mm256_min_ps(a, b);
#else
  return a < b ? a : b;
#endif
}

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

// Replaces each x, below 127, with 2^x, within 2 units in the last place. It is exact at 0, and
// zero where it would be subnormal, as those are slow. The polynomials are minimax fits. Several
// vectors go in step, or their long chains would fill the processor's scheduler.
template <bool kProcessorFlushes = false, int kCount>
CKT_INLINE void raise_two_to(Vector (&x)[kCount]) {
  Vector fraction[kCount], series[kCount];
  const auto for_each = [](const auto& step) CKT_CPU_INLINED {
    CKT_CPU_UNROLL
    for (int i = 0; i < kCount; ++i) step(i);
  };
#if defined(CKT_CPU_AVX512)
  constexpr float kSeries[] = {0.00186713098f, 0.00901702791f, 0.0557999164f,
                               0.240164444f,   0.693151295f,   1};
  for_each([&](int i) CKT_CPU_INLINED {
    fraction[i] =
        _mm512_maskz_reduce_ps(kAllLanes, x[i], _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  });
#else
  constexpr float kSeries[] = {0.00132647273f, 0.00967151299f, 0.0555073358f,
                               0.240222424f,   0.693147004f,   1};
  // Adding this leaves the exponent's field, for the nearest integer, in the low bits.
  constexpr float kRounder = 0x1.8p23f + 127;
  for_each([&](int i) CKT_CPU_INLINED { fraction[i] = greater_of(broadcast(-127), x[i]); });
  for_each([&](int i) CKT_CPU_INLINED { x[i] = fraction[i] + kRounder; });
  for_each([&](int i) CKT_CPU_INLINED { fraction[i] -= x[i] - kRounder; });
#endif
  for_each([&](int i) CKT_CPU_INLINED { series[i] = broadcast(kSeries[0]); });
  CKT_CPU_UNROLL
  for (int term = 1; term < 6; ++term) {
    const Vector coefficient = broadcast(kSeries[term]);
    for_each([&](int i) CKT_CPU_INLINED {
      series[i] = multiply_add(series[i], fraction[i], coefficient);
    });
  }
  for_each([&](int i) CKT_CPU_INLINED {
#if defined(CKT_CPU_AVX512)
    const __mmask16 is_normal =
        kProcessorFlushes ? kAllLanes : _mm512_cmp_ps_mask(x[i], broadcast(-126), _CMP_NLT_UQ);
    x[i] = _mm512_maskz_scalef_ps(is_normal, series[i], x[i]);
#else
    x[i] = series[i] * Vector(Bits(x[i]) << 23);
#endif
  });
}

CKT_INLINE Vector exp2(Vector exponent) {
  Vector x[] = {exponent};
  raise_two_to(x);
  return x[0];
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
    const int64_t stride = column.stride;
    float* place = column.data;
    Vector added = {};
    int left = column.keys.end - column.keys.begin;
    for (; left >= 4; left -= 4, place += 4 * stride) {
      Vector x[4];
      CKT_CPU_UNROLL
      for (int i = 0; i < 4; ++i) x[i] = (load(place + i * stride) - subtrahend) * to_exponent;
      raise_two_to(x);
      added += (x[0] + x[1]) + (x[2] + x[3]);
      CKT_CPU_UNROLL
      for (int i = 0; i < 4; i += 1 + kPairs) {
        store(place + i * stride, kPairs ? pair_weights(x[i], x[i | 1]) : x[i]);
      }
    }
    // Only decoding has keys that are not whole fours.
    for (; !kPairs && left > 0; --left, place += stride) {
      store(place, exp2((load(place) - subtrahend) * to_exponent));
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
