// Writes new keys and values into a cache, and turns keys and queries by the rotary embedding.
#pragma once

#include "ckt/map/attention_helper_plans.hpp"
#include "ckt/wave/attention_helpers/rows.hpp"

namespace ckt::wave {

// A row's first threads each turn a run of pairs, and the others copy two runs of columns.
template <class Config>
struct AttentionAppend {
  using Params = map::AppendPlan;
  static constexpr int kRun = map::kAppendRun;
  using Floats = Array<float, kRun>;

  CKT_DEVICE static void run(const Params& plan, arch::Lds) {
    const int64_t thread =
        (plan.first_block + arch::block_index()) * Config::threads + arch::thread_index();
    const int64_t row = thread >> plan.log2_lanes;
    const int lane = arch::thread_index() & ((1 << plan.log2_lanes) - 1);
    arch::wait_for_previous_kernel();
    if (row >= plan.rows) return;
    const Move move =
        row < plan.new_rows ? move_of_new(plan, row) : move_of_query(plan, row - plan.new_rows);
    if (!move.to) return;

    const Rotary& rotary = plan.problem.rotary;
    const int turning_lanes = ceil_div(move.pairs, kRun);
    const bool turns = lane < turning_lanes;
    int first = 2 * move.pairs + (lane - turning_lanes) * 2 * kRun;
    Columns columns{{first, first + kRun}, {move.padded_length, move.padded_length}};
    Angles angles = {};
    if (turns) {
      first = lane * kRun;
      columns = rotary.interleaved
                    ? Columns{{2 * first, 2 * first + kRun}, {2 * move.pairs, 2 * move.pairs}}
                    : Columns{{first, move.pairs + first}, {move.pairs, 2 * move.pairs}};
      const int position = larger(smaller(move.position, rotary.positions - 1), 0);
      angles = {load_angles(rotary.cos, position, first, move.pairs - first),
                load_angles(rotary.sin, position, first, move.pairs - first)};
    }

    const DType dtype = plan.problem.attention.q.dtype;
    const int bytes = size_of(dtype);
    const auto through = [&](auto with_bits) {
      using Bits = decltype(with_bits);
      Array<Bits, kRun> runs[2];
      CKT_UNROLL
      for (int i = 0; i < 2; ++i) {
        runs[i] = load<Bits>(move, columns.first[i], smaller(columns.end[i], move.length));
      }
      if (turns) turn(runs, dtype, angles, rotary.interleaved);
      CKT_UNROLL
      for (int i = 0; i < 2; ++i) {
        Bits* to = static_cast<Bits*>(move.to) + columns.first[i] * move.to_stride;
        const int count = columns.end[i] - columns.first[i];
        math::store_elements(to, move.to_stride, count, is_vector<kRun>(to, move.to_stride, count),
                             runs[i]);
      }
    };
    bytes == 4 ? through(uint32_t{}) : bytes == 2 ? through(uint16_t{}) : through(uint8_t{});
  }

 private:
  // One row. It is dropped if `to` is null.
  struct Move {
    const void* from;
    void* to;
    int64_t from_stride;
    int64_t to_stride;
    int length;
    int padded_length;  // Zeros follow up to here.
    int pairs;
    int position;
  };

  // A thread's two runs, each cut short at its `end`.
  struct Columns {
    int first[2];
    int end[2];
  };

  struct Angles {
    Floats cos;
    Floats sin;
  };

  CKT_DEVICE static void* address(const TensorRef& tensor, int64_t entry, int head, int row) {
    return static_cast<char*>(tensor.data) +
           (entry * tensor.entry_stride + head * tensor.head_stride + row * tensor.row_stride) *
               size_of(tensor.dtype);
  }

  CKT_DEVICE static Move move_of_new(const Params& plan, int64_t index) {
    const AttentionParams& p = plan.problem.attention;
    const Cache& cache = p.cache;
    const int64_t of_both = peel(index, int64_t{2} * p.kv_heads);
    const auto row = static_cast<int>(peel(index, cache.new_keys));
    const int64_t sequence =
        sequence_with_row(p.key_starts, p.sequences, cache.new_keys, index, row);
    if (sequence == p.sequences) return {};
    const map::Rows rows = map::new_rows_of(p, sequence);
    const int position = map::cached_length(cache, sequence) + (row - rows.first);
    const int64_t slot = map::slot_of(cache, sequence);
    if (position >= cache.capacity || slot < 0 || slot >= cache.slots) return {};
    const int page = static_cast<uint32_t>(position) / static_cast<uint32_t>(p.keys);
    const int64_t entry = map::entry_of_page(cache, slot, page);
    if (entry < 0 || entry >= cache.entries) return {};

    const auto move = [&](const TensorRef& from, const TensorRef& to, int64_t head, int length,
                          int pairs) {
      return Move{address(from, index, static_cast<int>(head), row),
                  address(to, entry, static_cast<int>(head), position - page * p.keys),
                  from.column_stride,
                  to.column_stride,
                  length,
                  length,
                  pairs,
                  position};
    };
    return of_both < p.kv_heads
               ? move(plan.problem.k_new, p.k, of_both, p.head_size, plan.problem.rotary.pairs)
               : move(plan.problem.v_new, p.v, of_both - p.kv_heads, p.v_head_size, 0);
  }

  CKT_DEVICE static Move move_of_query(const Params& plan, int64_t index) {
    const AttentionParams& p = plan.problem.attention;
    const auto head = static_cast<int>(peel(index, p.heads));
    const auto row = static_cast<int>(peel(index, p.queries));
    const map::Sequence sequence = map::sequence_of<true>(
        p, sequence_with_row(p.query_starts, p.sequences, p.queries, index, row));
    return {address(p.q, index, head, row),
            address(plan.turned_q, index, head, row),
            p.q.column_stride,
            1,
            p.head_size,
            plan.padded_head_size,
            plan.problem.rotary.pairs,
            sequence.k.count - sequence.q.count + (row - sequence.q.first)};
  }

  CKT_DEVICE static Floats load_angles(const TensorRef& table, int position, int pair, int count) {
    return with_wide_type(table.dtype, [&](auto zero) {
      const int64_t stride = table.column_stride;
      const auto* first = table.template row<decltype(zero)>(0, 0, position) + pair * stride;
      return math::load_run<decltype(zero), kRun>(first, stride, count,
                                                  is_vector<kRun>(first, stride, count));
    });
  }

  // Bits, so that what is only copied keeps all of them.
  template <class Bits>
  CKT_DEVICE static Array<Bits, kRun> load(const Move& move, int column, int end) {
    const Bits* first = static_cast<const Bits*>(move.from) + column * move.from_stride;
    return math::load_elements<Bits, kRun>(first, move.from_stride, end - column,
                                           is_vector<kRun>(first, move.from_stride, end - column));
  }

  template <class Bits>
  CKT_DEVICE static float value_of(Bits bits, DType dtype) {
    if constexpr (sizeof(Bits) == 4) {
      return bit_cast<float>(bits);
    } else if constexpr (sizeof(Bits) == 2) {
      return dtype == DType::fp16 ? arch::to_float(Half{bits}) : arch::to_float(BFloat16{bits});
    } else {
      return widen(Fp8{bits});
    }
  }

  template <class Bits>
  CKT_DEVICE static Bits bits_of(float value, DType dtype) {
    if constexpr (sizeof(Bits) == 4) {
      return bit_cast<Bits>(value);
    } else if constexpr (sizeof(Bits) == 2) {
      return dtype == DType::fp16 ? arch::from_float<Half>(value).bits
                                  : arch::from_float<BFloat16>(value).bits;
    } else {
      return round_to_fp8(value).bits;
    }
  }

  template <class Bits>
  CKT_DEVICE static void turn(Array<Bits, kRun> (&runs)[2], DType dtype, const Angles& angles,
                              bool interleaved) {
    Array<Bits, kRun> xs, ys;
    CKT_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const int run = 2 * i / kRun, at = 2 * i % kRun;
      const Bits candidates[] = {runs[run][at], runs[0][i], runs[run][at + 1], runs[1][i]};
      const float x = value_of<Bits>(interleaved ? +candidates[0] : +candidates[1], dtype);
      const float y = value_of<Bits>(interleaved ? +candidates[2] : +candidates[3], dtype);
      xs[i] = bits_of<Bits>(x * angles.cos[i] - y * angles.sin[i], dtype);
      ys[i] = bits_of<Bits>(x * angles.sin[i] + y * angles.cos[i], dtype);
    }
    CKT_UNROLL
    for (int i = 0; i < 2 * kRun; ++i) {
      const Bits woven = i % 2 ? ys[i / 2] : xs[i / 2];
      const Bits apart = i < kRun ? xs[i % kRun] : ys[i % kRun];
      runs[i / kRun][i % kRun] = interleaved ? +woven : +apart;
    }
  }
};

}  // namespace ckt::wave
