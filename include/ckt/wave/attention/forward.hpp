// Flash attention's forward pass. Q, the scores and the output stay in registers, while blocks of K
// and V pass through LDS.
#pragma once

#include "ckt/math/scores.hpp"
#include "ckt/wave/attention/key_sources.hpp"
#include "ckt/wave/attention/online_softmax.hpp"
#include "ckt/wave/attention/panel_products.hpp"
#include "ckt/wave/attention/product.hpp"
#include "ckt/wave/attention/store.hpp"

namespace ckt::wave {

template <class Config>
class AttentionForward {
  using S = ForwardShape<Config>;
  using Layout = typename S::Layout;
  using Scores = typename S::Scores;
  using Source =
      Conditional<Config::has_cache || S::kIsFp8, GatheredKeys<S, Config::has_cache>, DenseKeys<S>>;
  static constexpr int kOwnRows = Scores::kOwnRows;
  static_assert(S::kThreads == Config::threads);
  static_assert(S::kTableAt * (1 + Config::loads_to_lds) + Source::kLdsBytes == Config::lds_bytes);

 public:
  using Params = map::AttentionPlan;

  CKT_DEVICE static void run(const Params& plan, arch::Lds lds) {
    const auto item = ForwardItem::of<Config::has_cache, S::kKeys>(plan);
    if (item.rows == 0) return;
    AttentionForward pass(plan, item);
    if (!item.blocks.is_empty()) pass.attend(lds);
    pass.finish();
  }

 private:
  CKT_DEVICE AttentionForward(const Params& plan, const ForwardItem& item)
      : plan_(plan),
        item_(item),
        has_terms_(Config::score_terms && plan.problem.has_score_terms()),
        softmax_(has_terms_ ? 1.0f : plan.problem.scale) {}

  // K's tile is refilled while V's is in use, and the other way round, so two barriers do. A block
  // is fetched a whole turn ahead; or, to save registers, half a turn.
  CKT_DEVICE void attend(arch::Lds lds)
    requires(!Config::loads_to_lds)
  {
    const Lane kept = S::lane();
    const auto lane = [&] { return Config::saves_registers ? S::lane() : kept; };
    const typename S::KeyLoader::Tile key_tile{lds, 0};
    const typename S::ValueLoader::Tile value_tile{lds, S::kValuesAt};
    typename S::KeyLoader keys;
    typename S::ValueLoader values;
    Source source{plan_, item_, lds};
    // Loads return in order, so K's must not mingle with V's.
    const auto fetch_keys = [&](int at) {
      source.template fetch<Side::keys>(lane(), keys, at);
      arch::schedule_fence();
    };
    const auto fetch_values = [&](int at) {
      source.template fetch<Side::values>(lane(), values, at);
      arch::schedule_fence();
    };

    const typename S::Queries queries = load_queries();
    const map::Span own_queries = item_.queries(S::first_row(kept), S::kWaveRows);
    const map::Span seen = item_.sequence.band.keys_of(own_queries).blocks(S::kKeys);
    const map::Span unmasked = item_.sequence.band.keys_of_all(own_queries);

    source.start();
    fetch_keys(item_.blocks.begin);
    if (!Config::saves_registers) fetch_values(item_.blocks.begin);
    CKT_KEEP_ROLLED
    for (int block = item_.blocks.begin; block < item_.blocks.end; ++block) {
      source.template commit<Side::keys>(lane(), keys, key_tile, block);
      Config::saves_registers ? fetch_values(block) : fetch_keys(block + 1);
      arch::block_barrier();

      typename S::Probabilities probabilities;
      if (seen.has(block)) {
        Scores scores;
        multiply_add(lane(), scores, queries, key_tile);
        probabilities = weigh(scores, source, block, unmasked);
      }

      source.template commit<Side::values>(lane(), values, value_tile, block);
      source.advance(block);
      Config::saves_registers ? fetch_keys(block + 1) : fetch_values(block + 1);
      arch::block_barrier();

      if (seen.has(block)) {
        multiply_add(lane(), output_, probabilities, value_tile, S::first_column(kept));
      }
    }
  }

  // A block goes straight to one stage while the other is in use, so one barrier does.
  CKT_DEVICE void attend(arch::Lds lds)
    requires(Config::loads_to_lds)
  {
    using KeyTile = PanelTile<Layout, S::kKeys, Config::panel>;
    using ValueTile = PanelTile<Layout, S::kKeys, Config::panel_v>;
    const Lane kept = S::lane();
    const auto lane = [&] { return Config::saves_registers ? S::lane() : kept; };
    const Source source{plan_, item_, lds};
    auto keys = source.template window<Side::keys>(item_.blocks.begin);
    auto values = source.template window<Side::values>(item_.blocks.begin);
    const auto fetch = [&](uint32_t stage) {
      const Lane own = lane();
      PanelLoader<KeyTile, Config::head_dim, S::kThreads>::fetch_to_lds(own, keys, {lds, stage});
      PanelLoader<ValueTile, Config::head_dim_v, S::kThreads>::fetch_to_lds(
          own, values, {lds, stage + S::kValuesAt});
      keys.advance(S::kKeys);
      values.advance(S::kKeys);
    };

    const typename S::Queries queries = load_queries();
    const map::Span own_queries = item_.queries(S::first_row(kept), S::kWaveRows);
    const map::Span seen = item_.sequence.band.keys_of(own_queries).blocks(S::kKeys);
    const map::Span unmasked = item_.sequence.band.keys_of_all(own_queries);

    uint32_t stage = 0;
    fetch(stage);
    CKT_KEEP_ROLLED
    for (int block = item_.blocks.begin; block < item_.blocks.end; ++block) {
      wait_for_tiles();
      arch::barrier_past_async_loads();
      fetch(S::kTableAt - stage);
      if (seen.has(block)) {
        Scores scores;
        multiply_add(lane(), scores, queries, KeyTile{lds, stage});
        const auto probabilities = weigh(scores, source, block, unmasked);
        const ValueTile tile{lds, stage + S::kValuesAt};
        multiply_add_down(lane(), output_, probabilities, tile.from_column(S::first_column(kept)));
      }
      stage = S::kTableAt - stage;
    }
    wait_for_tiles();  // None may land after the block has ended.
  }

  CKT_DEVICE typename S::Queries load_queries() {
    const AttentionParams& problem = plan_.problem;
    const Lane lane = S::lane();
    if constexpr (S::kIsFp8) {
      const Descale& descale = problem.descale_q;
      CKT_UNROLL
      for (int own = 0; own < kOwnRows; ++own) {
        const int row = smaller(row_of(lane, own), item_.rows - 1);
        const map::Rows& rows = item_.sequence.q;
        query_factors_[own] = descale.value * problem.descale_k.value;
        if (!descale.factors.data) continue;
        query_factors_[own] *= arch::global_load(descale.factors.row<const float>(
            rows.entry, item_.head(row), (rows.first + item_.query(row)) >> descale.row_shift));
      }
    }
    return S::Queries::load(lane, problem.head_size, [&](int row) {
      return item_.template row_of<const typename S::Stored>(problem.q, S::first_row(lane) + row);
    });
  }

  // From q.k to the weights of V's rows.
  CKT_DEVICE typename S::Probabilities weigh(Scores& scores, const Source& source, int block,
                                             map::Span unmasked) {
    const Lane lane = S::lane();
    const int first_key = block * S::kKeys;
    if constexpr (S::kIsFp8) {
      scores.update(lane, [&](float score, int own, int) { return score * query_factors_[own]; });
      source.template descale<Side::keys>(scores, block);
    }
    if (CKT_RARELY(has_terms_)) add_terms(scores, first_key);
    if (first_key < unmasked.begin || first_key + S::kKeys > unmasked.end) mask(scores, first_key);
    softmax_.step(lane, scores, output_);
    if (CKT_RARELY(has_terms_ && plan_.problem.dropout.threshold)) drop(scores, first_key);
    if constexpr (S::kIsFp8) {
      source.template descale<Side::values>(scores, block);
    }
    // A NaN among the weights is in the row's sum already, unless V's factors brought it.
    return S::Probabilities::template of<S::kIsFp8>(scores);
  }

  CKT_DEVICE void mask(Scores& scores, int first_key) const {
    const Lane lane = S::lane();
    map::Span columns[kOwnRows];
    CKT_UNROLL
    for (int own = 0; own < kOwnRows; ++own) {
      const map::Span keys = item_.sequence.band.keys_of(item_.query(row_of(lane, own)));
      columns[own] = {keys.begin - first_key, larger(keys.end, keys.begin) - first_key};
    }
    scores.update(lane, [&](float score, int own, int column) {
      const auto [begin, end] = columns[own];
      const bool is_seen =
          static_cast<uint32_t>(column - begin) < static_cast<uint32_t>(end - begin);
      return is_seen ? score : -math::kInfinity;
    });
  }

  CKT_DEVICE void add_terms(Scores& scores, int first_key) const {
    for_each_fragment(
        scores, first_key, [&](auto& values, const auto& problem, const auto& places) {
          const map::Sequence& sequence = item_.sequence;
          math::scale_and_cap<Layout::kValues>(values, problem.scale, problem.softcap);
          math::add_bias<Layout::kValues>(values, problem.bias, sequence.index, places);
          math::add_alibi<Layout::kValues>(values, problem.slopes, sequence.index,
                                           sequence.band.diagonal, places);
        });
  }

  CKT_DEVICE void drop(Scores& weights, int first_key) const {
    for_each_fragment(
        weights, first_key, [&](auto& values, const auto& problem, const auto& places) {
          math::for_each_dropped<Layout::kValues>(problem.dropout, item_.sequence.index, places,
                                                  [&](int e) { values[e] = 0; });
        });
  }

  // All is derived afresh, so that calls without terms keep no register for them.
  template <class Visit>
  CKT_DEVICE void for_each_fragment(Scores& scores, int first_key, Visit visit) const {
    scores.for_each_fragment_rolled([&](auto& values, int m, int n) {
      const Lane lane = S::lane();
      auto places =
          Places<Layout>::of(lane, 0, arch::unrecognised(S::first_row(lane)) + m * Layout::kSide,
                             first_key + n * Layout::kSide);
      CKT_UNROLL
      for (int own = 0; own < Layout::kLaneRows; ++own) {
        places.heads[own] = item_.head(places.rows[own]);
        places.rows[own] = item_.query(places.rows[own]);
      }
      visit(values, arch::afresh(plan_).problem, places);
    });
  }

  // Writes the results; or, if the keys are split, what the merge needs.
  CKT_DEVICE void finish() {
    const Params& plan = arch::afresh(plan_);
    const AttentionParams& problem = plan.problem;
    const Lane lane = S::lane();
    const int splits = plan.grid.splits.divisor;
    const int first_column = S::first_column(lane);
    const bool speaks_for_row = first_column == 0 && Layout::member(lane.index) == 0;
    const auto state_place = [&](int row) {
      return map::SplitStates::place(item_.sequence.token(problem, item_.query(row)),
                                     item_.head(row), problem.heads, item_.split, splits);
    };

    float factors[kOwnRows];
    CKT_UNROLL
    for (int own = 0; own < kOwnRows; ++own) {
      const int row = row_of(lane, own);
      const bool writes = speaks_for_row && row < item_.rows;
      math::SoftmaxState state = softmax_.state(own);
      factors[own] = problem.dropout.kept_scale * (S::kIsFp8 ? problem.descale_v.value : 1.0f);
      if (splits > 1) {
        if (writes)
          arch::global_store(plan.states.statistics + state_place(row), {state.maximum, state.sum});
        continue;
      }
      const auto result = state.finish(
          problem.sinks.data ? math::read(problem.sinks, item_.sequence.index, item_.head(row))
                             : math::SoftmaxState::kNothing);
      factors[own] *= result.factor;
      if (writes && problem.lse.data)
        arch::global_store(item_.template row_of<float>(problem.lse, row), result.lse);
    }
    output_.update(lane, [&](float sum, int own, int) { return sum * factors[own]; });

    if (splits > 1) {
      CKT_UNROLL
      for (int own = 0; own < kOwnRows; ++own) {
        const int row = row_of(lane, own);
        if (row >= item_.rows) continue;
        store_dense_row(lane, output_, own,
                        plan.states.sums + state_place(row) * plan.states.pitch + first_column,
                        plan.states.pitch - first_column);
      }
      return;
    }
    using Result = typename S::Result;
    const TensorRef& out = problem.out;
    store_rows<Result>(
        lane, output_, problem.v_head_size - first_column, out.column_stride, [&](int row) {
          Result* first = item_.template row_of<Result>(out, S::first_row(lane) + row);
          return first ? first + first_column * out.column_stride : nullptr;
        });
  }

  CKT_DEVICE static int row_of(const Lane& lane, int own) {
    return S::first_row(lane) + Layout::row(lane.index, own);
  }

  const Params& plan_;
  // With loads straight to LDS, the compiler would leave one that is referred to in scratch.
  Conditional<Config::loads_to_lds, const ForwardItem, const ForwardItem&> item_;
  const bool has_terms_;
  OnlineSoftmax<Layout, S::kWaveRows> softmax_;
  typename S::Output output_;
  float query_factors_[kOwnRows];  // For fp8: Q's descale, and the part of K's that all keys share.
};

}  // namespace ckt::wave
