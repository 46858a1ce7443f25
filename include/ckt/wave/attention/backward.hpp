// Attention's backward pass, in two roles that mirror each other.
//
// An item owns a tile of keys or of queries. It keeps their rows and their gradients in registers,
// and streams the other side through LDS. Its own positions are the rows of the scores, so that
// probabilities and their gradients are operands where they are. No two items share a result.
//
// wave_m waves share out the owned positions. Where a whole head would not fit a lane's registers,
// wave_k waves share out its columns, and add up their parts of each score through LDS.
#pragma once

#include "ckt/wave/attention/backward_stream.hpp"
#include "ckt/wave/attention/panel_products.hpp"

namespace ckt::wave {

template <class Config, bool kOwnsKeys>
class BackwardItem {
  using T = typename Config::Element;
  using Plan = map::AttentionBackwardPlan;
  using Stream = BackwardStream<Config, kOwnsKeys>;
  using Layout = typename Stream::Layout;
  static constexpr int kThreads = Config::threads;
  static constexpr int kParts = Config::wave_k;
  static constexpr int kTile = kOwnsKeys ? Config::tile_n : Config::tile_m;
  static constexpr int kStep = Config::tile_k;
  // A wave's share.
  static constexpr int kRows = kTile / Config::wave_m;
  static constexpr int kColumns = Config::head_dim / kParts;
  static constexpr int kValueColumns = Config::head_dim_v / kParts;
  static constexpr int kAhead = Config::patches_ahead;
  using Scores = ScoreGradients<Layout, kRows, kStep, kOwnsKeys>;
  using Weights = Operand<Layout, kRows, kStep>;

  struct Step {
    int head;   // Of q.
    int first;  // The position in the sequence.
  };

  // In LDS, each wave's parts of the scores follow the stages.
  static constexpr uint32_t kPartsAt = Config::stages * Stream::kStageBytes;
  static constexpr uint32_t kPartBytes = 2 * kRows * kStep * sizeof(float);
  static_assert(kPartsAt + (kParts > 1) * Config::wave_m * kParts * kPartBytes <=
                Config::lds_bytes);
  static_assert(Config::stages == 2 || !Config::loads_to_lds);

 public:
  CKT_DEVICE static void run(const Plan& plan, uint32_t index, arch::Lds lds) {
    const AttentionParams& params = plan.problem.forward;
    const map::LineTile tile = kOwnsKeys ? map::tile_of(plan.key_grid, index, params.key_starts,
                                                        params.sequences, params.keys)
                                         : map::tile_of(plan.query_grid, index, params.query_starts,
                                                        params.sequences, params.queries);
    BackwardItem item(plan, tile, lds);
    if (tile.first >= item.own_rows().count) return;
    const map::Span streamed = item.partners_of({tile.first, tile.first + kTile});
    if (!streamed.is_empty()) item.accumulate(plan, streamed);
    item.store(arch::afresh(plan));
  }

 private:
  CKT_DEVICE BackwardItem(const Plan& plan, const map::LineTile& tile, arch::Lds lds)
      : lds_(lds),
        sequence_(map::sequence_of<false>(plan.problem.forward, tile.sequence)),
        line_(tile.line),
        first_(tile.first + arch::wave_index() / kParts * kRows),
        part_(static_cast<uint32_t>(arch::wave_index()) % kParts) {}

  CKT_DEVICE const map::Rows& own_rows() const { return kOwnsKeys ? sequence_.k : sequence_.q; }
  CKT_DEVICE map::Span partners_of(map::Span owned) const {
    return kOwnsKeys ? sequence_.band.queries_of(owned) : sequence_.band.keys_of(owned);
  }

  // The wave's first column of one of its rows, or null past the last row.
  template <class Element>
  CKT_DEVICE Element* row_at(const TensorRef& tensor, int row, int columns) const {
    if (first_ + row >= own_rows().count) return nullptr;
    return tensor.row<Element>(own_rows().entry, line_, own_rows().first + first_ + row) +
           part_ * columns * tensor.column_stride;
  }

  template <int kDepth>
  CKT_DEVICE Operand<Layout, kRows, kDepth> load(const Lane& lane, const TensorRef& tensor,
                                                 int columns) const {
    return Operand<Layout, kRows, kDepth>::load(lane, columns - part_ * kDepth, [&](int row) {
      return row_at<const T>(tensor, row, kDepth);
    });
  }

  CKT_DEVICE void accumulate(const Plan& plan, map::Span streamed) {
    const AttentionParams& params = plan.problem.forward;
    const Lane lane = Lane::afresh<kThreads>();
    const int group = plan.group.divisor;
    const int last_head = kOwnsKeys ? (line_ + 1) * group - 1 : line_;
    Step step{kOwnsKeys ? line_ * group : line_, streamed.begin};

    // These come first, so that the wait for the first step's loads covers them.
    const auto rows = load<kColumns>(lane, kOwnsKeys ? params.k : params.q, params.head_size);
    const auto value_rows =
        load<kValueColumns>(lane, kOwnsKeys ? params.v : plan.problem.dout, params.v_head_size);
    if constexpr (!kOwnsKeys) {
      own_statistics_ = load_statistics<Layout, Scores::Tile::kOwnRows>(lane, plan.rows, params,
                                                                        sequence_, line_, first_);
    }
    Stream stream;
    stream.seek(plan, sequence_, kOwnsKeys ? step.head : plan.group.quotient(line_), step.first);
    stream.fetch(lane, plan.rows, streamed.end - step.first, lds_, Stream::kStageBytes);
    const bool has_terms = Config::score_terms && params.has_score_terms();
    const map::Span owned{first_, first_ + kRows};
    const map::Span unmasked =
        kOwnsKeys ? sequence_.band.queries_of_all(owned) : sequence_.band.keys_of_all(owned);

    // Narrow waves have no registers to keep each phase's addresses in, and compute them again.
    const auto phase = [&] { return arch::kWaveSize == 32 ? Lane::afresh<kThreads>() : lane; };
    uint32_t stage = 0;
    CKT_KEEP_ROLLED
    for (bool has_next = true; has_next;) {
      stream.commit(phase(), lds_, stage);
      arch::block_barrier();

      Step next{step.head, step.first + kStep};
      if (next.first < streamed.end) {
        stream.advance();
      } else if (kOwnsKeys && step.head < last_head) {
        next = {step.head + 1, streamed.begin};
        stream.seek(arch::afresh(plan), sequence_, next.head, next.first);
      }
      has_next = next.first < streamed.end;
      stream.fetch(phase(), plan.rows, streamed.end - next.first, lds_, stage);
      arch::schedule_fence();

      const auto tile = Stream::tile(lds_, stage).from_column(part_ * kColumns);
      const auto value_tile = Stream::value_tile(lds_, stage).from_column(part_ * kValueColumns);
      Scores scores;
      const Lane along = phase();
      multiply_add(along, scores.scores, rows, tile);
      multiply_add(along, scores.gradients, value_rows, value_tile);
      if constexpr (kParts > 1) add_other_parts(along, scores);

      if (CKT_RARELY(has_terms)) {
        const Lane own = Lane::afresh<kThreads>();
        scores.template differentiate<true>(own, params, sequence_, step.head, first_, step.first,
                                            statistics<true>(own, stage));
      } else {
        scores.differentiate_plainly(params.scale, statistics<false>(along, stage));
      }
      if (step.first < unmasked.begin || step.first + kStep > unmasked.end) {
        scores.mask(Lane::afresh<kThreads>(), sequence_.band, first_, step.first);
      }

      const Lane down = phase();
      if constexpr (kOwnsKeys)
        value_gradient_.template add<kAhead>(down, Weights::of(scores.scores), value_tile);
      gradient_.template add<kAhead>(down, Weights::of(scores.gradients), tile);

      if constexpr (Config::stages == 1) {
        arch::block_barrier();
      } else {
        stage = Stream::kStageBytes - stage;
      }
      step = next;
    }
    if constexpr (Config::loads_to_lds)
      wait_for_tiles();  // None may land after the block has ended.
  }

  template <bool kWithExcess>
  CKT_DEVICE typename Scores::Statistics statistics(const Lane& lane, uint32_t stage) const {
    if constexpr (kOwnsKeys) {
      return Stream::template statistics<kWithExcess>(lane, lds_, stage);
    } else {
      return own_statistics_;
    }
  }

  // The barrier at the start of the next step keeps these from being overwritten too soon.
  CKT_DEVICE void add_other_parts(const Lane& lane, Scores& scores) const {
    const auto for_each_vector = [&](int wave, auto visit) {
      constexpr int kAcross = Scores::Tile::kFragmentsN, kEach = Layout::kValues / 4;
      const uint32_t first = kPartsAt + wave * kPartBytes + lane.index * kVectorBytes;
      CKT_UNROLL
      for (int x = 0; x < 2 * Scores::Tile::kFragmentsM * kAcross * kEach; ++x) {
        const int fragment = x / (2 * kEach);
        auto& sums = x % 2 ? scores.gradients : scores.scores;
        visit(sums.fragments[fragment / kAcross][fragment % kAcross], x / 2 % kEach * 4,
              first + x * arch::kWaveSize * kVectorBytes);
      }
    };
    for_each_vector(lane.wave, [&](const auto& fragment, int first, uint32_t offset) {
      arch::Words<16> words;
      CKT_UNROLL
      for (int i = 0; i < 4; ++i) words[i] = bit_cast<uint32_t>(float{fragment[first + i]});
      arch::lds_store<16>(lds_, offset, words);
    });
    arch::barrier_past_async_loads();
    CKT_KEEP_ROLLED
    for (int other = 1; other < kParts; ++other) {
      for_each_vector(lane.wave ^ other, [&](auto& fragment, int first, uint32_t offset) {
        const auto words = arch::lds_load<16>(lds_, offset);
        CKT_UNROLL
        for (int i = 0; i < 4; ++i) fragment[first + i] += bit_cast<float>(uint32_t{words[i]});
      });
    }
  }

  CKT_DEVICE void store(const Plan& plan) const {
    const AttentionBackwardParams& problem = plan.problem;
    const AttentionParams& params = problem.forward;
    const Lane lane = Lane::afresh<kThreads>();
    CKT_UNROLL
    for (int own = 0; own < Scores::Tile::kOwnRows; ++own) {
      const int row = Layout::row(lane.index, own);
      if (first_ + row >= own_rows().count) continue;
      // Its weights were zeros, but those would let a NaN of a neighbour's partners through.
      const bool is_alone = partners_of({first_ + row, first_ + row + 1}).is_empty();
      const TensorRef& result = kOwnsKeys ? problem.dk : problem.dq;
      gradient_.store_row(lane, own, params.scale, is_alone, row_at<T>(result, row, kColumns),
                          result.column_stride, params.head_size - part_ * kColumns);
      if constexpr (kOwnsKeys) {
        value_gradient_.store_row(lane, own, params.dropout.kept_scale, is_alone,
                                  row_at<T>(problem.dv, row, kValueColumns),
                                  problem.dv.column_stride,
                                  params.v_head_size - part_ * kValueColumns);
      }
    }
  }

  arch::Lds lds_;
  map::Sequence sequence_;
  int line_;                                    // The head of k, or of q.
  int first_;                                   // The wave's first position.
  int part_;                                    // Which of the head's columns the wave has.
  typename Scores::Statistics own_statistics_;  // If it owns queries.
  ColumnSums<Layout, kRows, kColumns, Config::panel, Config::loads_to_lds> gradient_;  // dk or dq.
  ColumnSums<Layout, kRows, kValueColumns, Config::panel_v, Config::loads_to_lds>
      value_gradient_;  // dv.
};

template <class Config>
struct AttentionBackward {
  using Params = map::AttentionBackwardPlan;

  CKT_DEVICE static void run(const Params& plan, arch::Lds lds) {
    arch::wait_for_previous_kernel();
    const uint32_t item = plan.first_item + arch::block_index();
    if (item < plan.key_grid.items) {
      BackwardItem<Config, true>::run(plan, item, lds);
    } else {
      BackwardItem<Config, false>::run(plan, item - plan.key_grid.items, lds);
    }
  }
};

}  // namespace ckt::wave
