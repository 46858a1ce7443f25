// A forward warpgroup's main loop, over 64 rows of each tile.
//
// A step starts q.k for one block of keys and the product with v for the block before, and computes
// the softmax under the latter. Steps run on from one item into the next, so the matrix unit drains
// only at the very end. Warpgroups take turns to start their products, which keeps one's softmax
// under another's.
#pragma once

#include "ckt/hopper/attention/forward_result.hpp"
#include "ckt/hopper/attention/score_terms.hpp"

namespace ckt::hopper {

template <class Config>
class ForwardConsumer {
  using T = typename Config::Element;
  using TV = typename Config::ElementV;
  using Block = ForwardBlock<Config>;
  using Q = typename Block::Q;
  using K = typename Block::K;
  using V = typename Block::V;
  static constexpr int kGroups = Config::tile_m / 64;
  static constexpr int kScores = Config::tile_n / 2;
  static constexpr int kSums = Config::head_dim_v / 2;

 public:
  CKT_DEVICE ForwardConsumer(const map::AttentionPlan& plan, arch::Lds lds, int warp)
      : plan_(plan), block_(lds), warp_(warp), lane_(arch::thread_index() % arch::kWaveSize) {}

  CKT_DEVICE void run() {
    if (!begin_item()) return;
    if (group() == kGroups - 1) pass_turn();
    start_scores();
    pass_turn();
    arch::wgmma_wait<0>();
    RowSoftmax::Row finished[2];
    bool is_very_first = true, begins_item = true, accumulates;
    CKT_KEEP_ROLLED
    for (;;) {
      arch::wgmma_wait<1>();
      arch::pin(scores_);
      release(block_.keys);
      const bool ends_item = key_block_ + 1 == blocks_end_;
      if (!Config::holds_queries && ends_item) release(block_.queries);
      float factors[2];
      const bool rescales = weigh(factors);
      arch::pin(scores_);

      // With no branch here, ptxas would move the next wait up above the exponentials.
      if (!ends_item) block_.keys.wait_until_full();
      arch::wgmma_wait<0>();
      arch::pin(sums_);
      if (!is_very_first) release(block_.values);
      if (CKT_RARELY(begins_item)) {
        if (!is_very_first) write_previous(finished);
      } else if (CKT_RARELY(rescales)) {
        CKT_UNROLL
        for (int e = 0; e < kSums; ++e) sums_[e] *= factors[half_of(e)];
      }
      round_to_operand<TV>(scores_, weights_);

      is_very_first = false;
      accumulates = !begins_item;
      begins_item = ends_item;
      ++key_block_;
      if (CKT_RARELY(ends_item)) {
        finished[0] = softmax_.row(0);
        finished[1] = softmax_.row(1);
        if (!begin_item()) break;
      }
      start_scores();
      start_values(accumulates);
      pass_turn();
    }
    start_values(accumulates);
    arch::wgmma_wait<0>();
    arch::pin(sums_);
    write_previous(finished);
  }

 private:
  struct Places {
    QueryItem::Place rows[2];
    int first_key;

    CKT_DEVICE int head(int e) const { return rows[half_of(e)].head; }
    CKT_DEVICE int query(int e) const { return rows[half_of(e)].query; }
    CKT_DEVICE int key(int e) const { return first_key + column_of(e); }
  };

  // Block barrier 0 is the whole block's.
  CKT_DEVICE int group() const { return warp_ / 4; }
  CKT_DEVICE void wait_for_turn() const {
    if constexpr (kGroups > 1) arch::wait_at_block_barrier<256>(1 + group());
  }
  CKT_DEVICE void pass_turn() const {
    if constexpr (kGroups > 1) arch::arrive_at_block_barrier<256>(1 + (group() + 1) % kGroups);
  }

  template <class Ring>
  CKT_DEVICE void release(Ring& ring) const {
    ring.release(ring.stage(), lane_);
    ring.advance();
  }

  CKT_DEVICE bool begin_item() {
    const QueryItem& item = block_.items.take();
    key_block_ = arch::uniform(item.blocks.begin);
    blocks_end_ = arch::uniform(item.blocks.end);
    if (blocks_end_ == 0) return false;
    unmasked_ = {arch::uniform(item.unmasked_blocks.begin),
                 arch::uniform(item.unmasked_blocks.end)};
    softmax_ = {};
    rate_ = unit_of(item) * math::kLog2E;
    block_.queries.wait_until_full();
    if constexpr (Config::holds_queries) {
      const int lane = arch::fresh_lane_index();
      CKT_UNROLL
      for (int s = 0; s < Q::kColumnSlices; ++s) {
        queries_[s] = arch::load_matrix(Q::matrix_address(query_tile(), 16 * warp_, s, lane));
      }
      arch::warp_barrier();
      release(block_.queries);
    }
    block_.keys.wait_until_full();
    return true;
  }

  CKT_DEVICE uint32_t query_tile() const {
    return block_.base + block_.queries.stage() * Q::kBytes;
  }

  CKT_DEVICE void start_scores() {
    const uint32_t q = Q::descriptor(query_tile(), 64 * group());
    const uint32_t k =
        K::descriptor(block_.base + Block::kKOffset) + block_.keys.stage() * (K::kBytes / 16);
    wait_for_turn();
    arch::wgmma_begin();
    CKT_UNROLL
    for (int s = 0; s < Q::kColumnSlices; ++s) {
      if constexpr (Config::holds_queries) {
        arch::wgmma<T, Config::tile_n, false>(scores_, queries_[s], K::column_slice(k, s), s > 0);
      } else {
        arch::wgmma<T, T, Config::tile_n, false, false>(scores_, Q::column_slice(q, s),
                                                        K::column_slice(k, s), s > 0);
      }
    }
    arch::wgmma_commit();
  }

  CKT_DEVICE void start_values(bool accumulates) {
    const uint32_t v =
        V::descriptor(block_.base + Block::kVOffset) + block_.values.stage() * (V::kBytes / 16);
    block_.values.wait_until_full();
    arch::wgmma_begin();
    CKT_UNROLL
    for (int s = 0; s < V::kRowSlices; ++s) {
      arch::wgmma<TV, Config::head_dim_v, true>(sums_, weights_[s], V::row_slice(v, s),
                                                s > 0 || accumulates);
    }
    arch::wgmma_commit();
  }

  CKT_DEVICE Places places() const {
    const QueryItem& item = block_.items.taken();
    const int lane = arch::fresh_lane_index();
    return {{item.place_of(plan_, row_of(warp_, lane, 0)),
             item.place_of(plan_, row_of(warp_, lane, 1))},
            key_block_ * Config::tile_n + first_column(lane)};
  }

  // The positive part of the scale that is left to the softmax's one multiply-add.
  CKT_DEVICE float unit_of(const QueryItem& item) const {
    if constexpr (Block::kDescales) return item.score_factor > 0 ? item.score_factor : 1.0f;
    return Config::score_terms ? 1.0f : plan_.problem.scale;
  }

  CKT_DEVICE bool weigh(float (&factors)[2]) {
    const AttentionParams& problem = plan_.problem;
    const QueryItem& item = block_.items.taken();
    const map::Sequence& sequence = item.sequence;
    if constexpr (Config::score_terms) {
      math::scale_and_cap<kScores>(scores_, problem.scale, problem.softcap);
      add_bias(scores_, problem.bias, sequence.index, places());
      add_alibi<false>(scores_, problem.slopes, sequence, places());
    }
    if (CKT_RARELY(!unmasked_.has(key_block_))) {
      if (Block::kDescales && !(item.score_factor > 0)) {
        math::scale_and_cap<kScores>(scores_, item.score_factor, 0);
      }
      const Places at = places();
      mask(scores_,
           {sequence.band.keys_of(at.rows[0].query), sequence.band.keys_of(at.rows[1].query)},
           at.first_key, -math::kInfinity);
    }
    const bool rescales = softmax_.weigh(scores_, rate_, factors);
    if constexpr (Config::score_terms) {
      math::for_each_dropped<kScores>(problem.dropout, sequence.index, places(),
                                      [&](int e) { scores_[e] = 0; });
    }
    return rescales;
  }

  CKT_DEVICE void write_previous(const RowSoftmax::Row (&rows)[2]) {
    const QueryItem& item = block_.items.taken(1);
    const float gain = Block::kDescales      ? item.value_factor
                       : Config::score_terms ? plan_.problem.dropout.kept_scale
                                             : 1.0f;
    write_result<TV>(plan_, item, warp_, sums_, rows, unit_of(item), gain);
    block_.items.release(1);
  }

  const map::AttentionPlan& plan_;
  Block block_;
  int warp_;
  int lane_;
  int key_block_;
  int blocks_end_;
  map::Span unmasked_;
  float rate_;
  RowSoftmax softmax_;
  arch::Words<16> queries_[Q::kColumnSlices];
  arch::Words<16> weights_[kScores / 8];
  // Left undefined, these make ptxas serialise wgmma.
  float scores_[kScores] = {};
  float sums_[kSums] = {};
};

}  // namespace ckt::hopper
