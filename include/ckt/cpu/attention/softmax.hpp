// The online softmax of a vector of rows, and what is written when they end.
#pragma once

#include "ckt/cpu/attention/scores.hpp"
#include "ckt/math/softmax.hpp"

namespace ckt::cpu::CKT_CPU_ISA::attention {

// Gives b if either is NaN.
CKT_INLINE Vector greater_of(Vector a, Vector b) { return a > b ? a : b; }

// 2^x for x below 127, within 2 units in the last place. It is exact at 0, and zero where it would
// be subnormal, as those are slow. The polynomials are minimax fits.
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
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, broadcast(-126), _CMP_NLT_UQ), series, x);
#else
  return series * Vector(Bits(shifted) << 23);
#endif
}

// Two keys' weights as one word of bf16. A NaN may be lost, but the row's sum keeps it.
CKT_INLINE Vector pair_weights(Vector first, Vector second) {
  const Bits low = Bits(first) + 0x8000u, high = Bits(second) + 0x8000u;
  return Vector(low >> 16 | (high & 0xffff0000u));
}

// Turns scores into weights, and adds them up. With kPairs, two keys' word replaces the first.
struct Weigher {
  Vector base;
  Vector to_exponent;
  Vector sum;

  CKT_INLINE Vector weight(const float* scores) const {
    return exp2((load(scores) - base) * to_exponent);
  }

  template <bool kPairs>
  CKT_INLINE void weigh_two(float* scores, int64_t stride) {
    const Vector first = weight(scores), second = weight(scores + stride);
    sum += first + second;
    store(scores, kPairs ? pair_weights(first, second) : first);
    if (!kPairs) store(scores + stride, second);
  }
};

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
  CKT_INLINE Weigher weigher(const Weighing& weighing) const {
    return {base(), broadcast(weighing.to_exponent), Vector{}};
  }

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

  // With kPairs the keys must be even in number.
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
    Weigher scores = weigher(weighing);
    const int64_t stride = column.stride;
    float* place = column.data;
    int left = column.keys.end - column.keys.begin;
    for (; left >= 2; left -= 2, place += 2 * stride) scores.weigh_two<kPairs>(place, stride);
    if (!kPairs && left > 0) {
      store(place, scores.weight(place));
      scores.sum += load(place);
    }
    sum += scores.sum;
    if (!weighing.changes_weights) return;
    drop(task, rows, column);
    descale_keys(task.problem->descale_v, task, column);
  }

 private:
  CKT_INLINE static bool any(Integers holds) {
    uint64_t parts[kLanes / 2], all = 0;
    write_bytes(parts, holds);
    CKT_CPU_UNROLL
    for (const uint64_t part : parts) all |= part;
    return all != 0;
  }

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

// Writes one row's results. `sums` may be changed.
inline void finish_row(const ForwardTask& task, int query, int head, math::SoftmaxState state,
                       float* sums) {
  const AttentionParams& problem = *task.problem;
  // A row that sees no key still met other rows' values, which may be NaN.
  if (state.sum == 0) clear({sums, round_up(problem.v_head_size, kLanes)}, 1);
  math::SoftmaxState::Result result = {state.sum == 0 ? 0 : 1 / state.sum, 0};
  if (problem.sinks.data || problem.lse.data) {
    result = state.finish(problem.sinks.data ? math::read(problem.sinks, task.sequence.index, head)
                                             : -kInfinity);
  }
  if (task.statistics) {
    const int64_t place = task.place_of(query, head);
    if (!is_coarse(task.statistics->lse[place]) || state.sum == 0) return;
    task.statistics->lse[place] = state.maximum;
    task.statistics->excess[place] = arch::log2(state.sum);
    return;
  }
  if (problem.lse.data) write_bytes(address_of(problem.lse, task, query, head), result.lse);
  write_row(problem.out, address_of(problem.out, task, query, head), problem.v_head_size, sums,
            result.factor * problem.dropout.kept_scale * problem.descale_v.value);
}

// `sums` has a row for each lane, the first of which is row `first_row`.
inline void finish_rows(const ForwardTask& task, const Weighing& weighing,
                        const SoftmaxLanes& lanes, int64_t first_row, const Matrix& sums) {
  for (int lane = 0; lane < lanes.rows.count; ++lane) {
    const math::SoftmaxState state = {lanes.maximum[lane] * weighing.unit, lanes.sum[lane]};
    if (task.partial.data) {
      write_bytes(task.partial.state(first_row + lane), state);
      __builtin_memcpy(task.partial.sums(first_row + lane), sums.at(lane, 0),
                       round_up(task.problem->v_head_size, kLanes) * sizeof(float));
    } else {
      finish_row(task, lanes.rows.query[lane], lanes.rows.head[lane], state, sums.at(lane, 0));
    }
  }
}

inline void merge(const ForwardTask& task, int32_t splits, int64_t split_rows) {
  const int size = task.problem->v_head_size;
  alignas(kCacheLineBytes) float sums[kMaxHeadSize];
  for (int64_t row = task.first_row; row < task.end_row; ++row) {
    const auto state_of = [&](int split) { return task.partial.state(row + split * split_rows); };
    math::SoftmaxState whole;
    for (int split = 0; split < splits; ++split) whole.raise_to(state_of(split)[0]);
    clear({sums, round_up(size, kLanes)}, 1);
    for (int split = 0; split < splits; ++split) {
      if (state_of(split)[1] == 0) continue;
      const float weight = whole.weight_of(state_of(split)[0]);
      whole.sum += weight * state_of(split)[1];
      const float* const part = task.partial.sums(row + split * split_rows);
      for (int column = 0; column < size; column += kLanes) {
        store(sums + column, load(sums + column) + weight * load(part + column));
      }
    }
    finish_row(task, static_cast<int>(row / task.heads),
               task.first_head + static_cast<int>(row % task.heads), whole, sums);
  }
}

}  // namespace ckt::cpu::CKT_CPU_ISA::attention
