// What the backward pass needs of each query: map::RowStatistics.
#pragma once

#include "ckt/map/attention_helper_plans.hpp"
#include "ckt/math/scores.hpp"
#include "ckt/math/softmax.hpp"
#include "ckt/wave/attention_helpers/rows.hpp"

namespace ckt::wave {

template <class Config>
struct AttentionStatistics {
  using Params = map::StatisticsPlan;
  using Vector = arch::Words<16>;
  static constexpr int kLanes = map::kStatisticsLanes;
  using OfLanes = Array<float, kLanes>;
  // The vectors of each operand that a thread has in flight.
  static constexpr int kBatch = 4;
  // Up to here lse's last place is at most 2^-9.
  static constexpr float kLargeLse = 0x1p14f;
  static_assert(Config::lds_bytes == 3 * Config::threads * sizeof(float));

  CKT_DEVICE static void run(const Params& plan, arch::Lds lds) {
    const AttentionParams& p = plan.problem;
    const int64_t block = plan.first_block + arch::block_index();
    const int64_t index = (block * Config::threads + arch::thread_index()) / kLanes;
    const int lane = arch::thread_index() % kLanes;
    const bool exists = index < p.tokens() * p.heads;

    arch::wait_for_previous_kernel();
    Row row = {};
    float lse = -math::kInfinity, part = 0;
    if (exists) {
      int64_t rest = index;
      row.query = static_cast<int>(peel(rest, p.queries));
      if (!p.is_packed()) row.entry = peel(rest, p.sequences);
      row.head = static_cast<int>(rest);
      lse = arch::global_load(p.lse.row<const float>(row.entry, row.head, row.query));
      part = part_of_delta(plan, row, lane);
      // Whatever padding's dout holds, it has no gradient.
      if (p.is_packed() &&
          row.query >= map::packed_start(p.query_starts, p.sequences, p.sequences, p.queries)) {
        lse = -math::kInfinity;
      }
    }
    clear(plan, block);
    const OfLanes parts = gathered(lds, 0, part);

    float excess = 0;
    if (p.bias.values.data && !p.bias.is_boolean) {
      const bool is_large =
          __builtin_fabsf(lse) > kLargeLse && __builtin_fabsf(lse) < math::kInfinity;
      excess = excess_of(lds, is_large ? part_of_sum(p, row, lane, lse) : math::SoftmaxState{});
    }
    if (!exists || lane != 0) return;
    const bool sees_nothing = lse == -math::kInfinity;
    arch::global_store(plan.rows.lse + index, sees_nothing ? math::kInfinity : lse);
    arch::global_store(plan.rows.delta + index,
                       sees_nothing ? 0.0f : (parts[0] + parts[1]) + (parts[2] + parts[3]));
    arch::global_store(plan.rows.excess + index, excess);
  }

 private:
  struct Row {
    int64_t entry;
    int head;
    int query;
  };

  // The place of one score, for math/scores.hpp.
  struct Place {
    int of_head, of_query, of_key;
    CKT_DEVICE int head(int) const { return of_head; }
    CKT_DEVICE int query(int) const { return of_query; }
    CKT_DEVICE int key(int) const { return of_key; }
  };

  CKT_DEVICE static void clear(const Params& plan, int64_t block) {
    const int64_t first = block * plan.zero_vectors_per_block;
    const int64_t end = smaller(first + plan.zero_vectors_per_block, plan.zero_vectors);
    CKT_KEEP_ROLLED
    for (int64_t i = first + arch::thread_index(); i < end; i += Config::threads) {
      arch::global_store(static_cast<Vector*>(plan.zeros) + i, Vector{});
    }
  }

  // The values of all of a row's lanes. Each `use` has its own LDS.
  CKT_DEVICE static OfLanes gathered(arch::Lds lds, int use, float value) {
    const int place = use * Config::threads + arch::thread_index();
    arch::lds_store<4>(lds, 4 * place, bit_cast<arch::Words<4>>(value));
    arch::block_barrier();
    return bit_cast<OfLanes>(arch::lds_load<16>(lds, place / kLanes * 16));
  }

  CKT_DEVICE static const Vector* vectors_of(const TensorRef& tensor, int64_t entry, int head,
                                             int row) {
    const int64_t offset =
        entry * tensor.entry_stride + head * tensor.head_stride + row * tensor.row_stride;
    return reinterpret_cast<const Vector*>(static_cast<const char*>(tensor.data) +
                                           offset * size_of(tensor.dtype));
  }

  // Over every `step`-th vector from `first` on, of two rows of `length` elements.
  CKT_DEVICE static float dot(const Vector* x, const Vector* y, DType dtype, int length, int first,
                              int step) {
    const int count = ceil_div(length * size_of(dtype), kVectorBytes);
    float sum = 0;
    CKT_KEEP_ROLLED
    for (; first < count; first += kBatch * step) {
      Vector xs[kBatch] = {}, ys[kBatch] = {};
      CKT_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * step >= count) continue;
        xs[i] = arch::global_load(x + first + i * step);
        ys[i] = arch::global_load(y + first + i * step);
      }
      sum += with_wide_type(dtype, [&](auto zero) {
        constexpr int kLength = kVectorBytes / sizeof(zero);
        using Elements = Array<decltype(zero), kLength>;
        float of_batch = 0;
        CKT_UNROLL
        for (int i = 0; i < kBatch; ++i) {
          const auto a = bit_cast<Elements>(xs[i]), b = bit_cast<Elements>(ys[i]);
          CKT_UNROLL
          for (int e = 0; e < kLength; ++e) of_batch += arch::to_float(a[e]) * arch::to_float(b[e]);
        }
        return of_batch;
      });
    }
    return sum;
  }

  CKT_DEVICE static float part_of_delta(const Params& plan, const Row& row, int lane) {
    const TensorRef& out = plan.problem.out;
    const int length = plan.problem.v_head_size;
    const Vector* dout = vectors_of(plan.dout, row.entry, row.head, row.query);
    if (out.has_vector_rows) {
      return dot(dout, vectors_of(out, row.entry, row.head, row.query), out.dtype, length, lane,
                 kLanes);
    }
    return with_wide_type(out.dtype, [&](auto zero) {
      using T = decltype(zero);
      const T* own = out.template row<const T>(row.entry, row.head, row.query);
      float sum = 0;
      CKT_KEEP_ROLLED
      for (int i = lane; i < length; i += kLanes) {
        sum += arch::to_float(arch::global_load(reinterpret_cast<const T*>(dout) + i)) *
               arch::to_float(arch::global_load(own + i * out.column_stride));
      }
      return sum;
    });
  }

  // The softmax of score - lse over this lane's share of the keys, and for the first lane the sink.
  CKT_DEVICE static math::SoftmaxState part_of_sum(const AttentionParams& p, const Row& row,
                                                   int lane, float lse) {
    const map::Sequence sequence = map::sequence_of<false>(
        p, sequence_with_row(p.query_starts, p.sequences, p.queries, row.entry, row.query));
    const int query = row.query - sequence.q.first;
    const int kv_head = row.head / (p.heads / p.kv_heads);
    const Vector* q = vectors_of(p.q, row.entry, row.head, row.query);
    math::SoftmaxState state;
    const auto add = [&](float score) {
      state.raise_to(score - lse);
      state.sum += state.weight_of(score - lse);
    };
    if (lane == 0 && p.sinks.data) add(math::read(p.sinks, sequence.index, row.head));
    const map::Span keys = sequence.band.keys_of(query);
    CKT_KEEP_ROLLED
    for (int key = keys.begin + lane; key < keys.end; key += kLanes) {
      const Vector* k = vectors_of(p.k, sequence.k.entry, kv_head, sequence.k.first + key);
      float score[] = {dot(q, k, p.q.dtype, p.head_size, 0, 1)};
      const Place place{row.head, query, key};
      math::scale_and_cap<1>(score, p.scale, p.softcap);
      math::add_bias<1>(score, p.bias, sequence.index, place);
      math::add_alibi<1>(score, p.slopes, sequence.index, sequence.band.diagonal, place);
      add(score[0]);
    }
    return state;
  }

  CKT_DEVICE static float excess_of(arch::Lds lds, const math::SoftmaxState& own) {
    const OfLanes maxima = gathered(lds, 1, own.maximum), sums = gathered(lds, 2, own.sum);
    math::SoftmaxState all;
    CKT_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      all.raise_to(maxima[i]);
      all.sum += sums[i] * all.weight_of(maxima[i]);
    }
    return all.sum == 0 ? 0.0f : all.maximum * math::kLog2E + arch::log2(all.sum);
  }
};

}  // namespace ckt::wave
