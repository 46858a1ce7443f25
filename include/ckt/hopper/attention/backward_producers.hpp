// The backward block's other warps: one finds items and loads tiles, one loads statistics, and two
// send dq off. Only the second uses more than one lane. The consumers leave them 24 registers.
#pragma once

#include "ckt/hopper/attention/backward_block.hpp"
#include "ckt/hopper/attention/fragments.hpp"

namespace ckt::hopper {

template <class Config>
class BackwardProducers {
  using Block = BackwardBlock<Config>;
  using Keys = typename Block::Keys;
  using Queries = typename Block::Queries;

 public:
  CKT_DEVICE BackwardProducers(const map::TmaAttentionBackwardPlan& params, arch::Lds lds)
      : params_(params), plan_(params.plan), problem_(params.plan.problem.forward), block_(lds) {}

  // Every item goes by ticket. All earlier ones, for which its dq may wait, are then in the hands
  // of running blocks, whatever else has the chip. A ticket is taken late, so that a block holds no
  // work that another could do.
  CKT_DEVICE void load_tiles() {
    CKT_KEEP_ROLLED
    for (;;) {
      const uint32_t index = arch::take_ticket(params_.workers.tickets);
      if (index >= plan_.key_grid.items) break;
      KeyItem& item = block_.items.vacancy();
      if (!describe(index, item)) continue;
      block_.items.publish();
      load_item(item);
    }
    block_.items.vacancy().first_key = -1;
    block_.items.publish();
  }

  CKT_DEVICE void load_statistics() {
    for_each_step([&](const KeyItem& item, int block, int head) {
      constexpr int kPerLane = Config::tile_m / arch::kWaveSize;
      const int lane = arch::fresh_lane_index();
      const int first = block * Config::tile_m + lane;
      const int64_t at = head * problem_.tokens() + item.first_token + first;
      float lse[kPerLane], delta[kPerLane], excess[kPerLane];
      bool is_coarse = false;
      CKT_UNROLL
      for (int i = 0; i < kPerLane; ++i) {
        const auto read = [&](const float* array, float absent) {
          const bool exists = first + i * arch::kWaveSize < item.sequence.q.count;
          return exists ? arch::global_load(array + at + i * arch::kWaveSize) : absent;
        };
        lse[i] = read(plan_.rows.lse, math::kInfinity);
        delta[i] = read(plan_.rows.delta, 0);
        if constexpr (Config::score_terms) excess[i] = read(plan_.rows.excess, 0);
        is_coarse |= __builtin_fabsf(lse[i]) > kGreatestExponent && lse[i] != math::kInfinity;
      }
      is_coarse = Config::score_terms || arch::any_lane(is_coarse);
      block_.queries.wait_until_free();
      const auto array = [&](typename Block::Statistic which) {
        return reinterpret_cast<float*>(block_.lds.base + block_.statistics_offset(which));
      };
      CKT_UNROLL
      for (int i = 0; i < kPerLane; ++i) {
        const int place = i * arch::kWaveSize + Block::statistic_place(lane);
        array(Block::kLse)[place] = lse[i] * (is_coarse ? 1 : math::kLog2E);
        array(Block::kDelta)[place] = delta[i];
        if constexpr (Config::score_terms) array(Block::kExcess)[place] = excess[i];
      }
      if (!Config::score_terms && lane == 0) *array(Block::kIsCoarse) = is_coarse;
      block_.queries.fill();
      block_.queries.advance();
    });
  }

  CKT_DEVICE void send_dq(int sender) {
    constexpr int kHalfValues = Config::dq_rounds * Block::kDqPieceValues;
    const map::DqSums& sums = params_.dq;
    bool is_mine = sender == 1;
    for_each_step([&](const KeyItem& item, int block, int head) {
      if (!(is_mine = !is_mine)) return;
      const int64_t tile = head * sums.tiles_per_head + item.first_dq_tile + block;
      const int turn = sums.turns ? turn_of(item, block) : -1;
      if (turn > 0) arch::wait_for_count(sums.turns + tile, turn);
      CKT_KEEP_ROLLED
      for (int round = 0; round < Config::dq_rounds; ++round) {
        block_.dq.wait_until_full(sender, round);
        float* to = sums.data + 2 * kHalfValues * tile + round * Block::kDqPieceValues;
        CKT_KEEP_ROLLED
        for (int half = 0; half < 2; ++half, to += kHalfValues) {
          const uint32_t from = block_.base + Block::kDqOffset + half * Block::kDqPieceBytes;
          if (turn == 0) {
            arch::bulk_store(to, from, Block::kDqPieceBytes);
          } else {
            arch::bulk_add(to, from, Block::kDqPieceBytes);
          }
        }
        arch::wait_for_tma_stores<0>();
        block_.dq.release();
      }
      block_.dq.end_step();
      if (sums.turns) arch::count_after_tma_stores(sums.turns + tile);
    });
  }

 private:
  template <class Step>
  CKT_DEVICE void for_each_step(Step step) {
    CKT_KEEP_ROLLED
    while (block_.items.take().first_key >= 0) {
      const KeyItem& item = block_.items.taken();
      item.for_each_step(plan_.group.divisor,
                         [&](int block, int head) { step(item, block, head); });
      block_.items.release();
    }
  }

  // How many earlier tiles of keys add to this block of dq.
  CKT_DEVICE static int turn_of(const KeyItem& item, uint32_t block) {
    const int first = block * Config::tile_m;
    const uint32_t first_seen = item.sequence.band.keys_of({first, first + Config::tile_m}).begin;
    return static_cast<uint32_t>(item.first_key) / Config::tile_n - first_seen / Config::tile_n;
  }

  // False if the sequence has no such tile.
  CKT_DEVICE bool describe(uint32_t index, KeyItem& item) const {
    const map::LineTile tile =
        map::tile_of(plan_.key_grid, index, problem_.key_starts, problem_.sequences, problem_.keys);
    item.first_key = tile.first;
    item.kv_head = tile.line;
    // Piece by piece through shared memory, for lack of registers.
    map::Sequence& sequence = item.sequence;
    sequence.index = tile.sequence;
    sequence.q =
        map::rows_of(problem_.query_starts, tile.sequence, problem_.sequences, problem_.queries);
    arch::forget_memory();
    sequence.k =
        map::rows_of(problem_.key_starts, sequence.index, problem_.sequences, problem_.keys);
    arch::forget_memory();
    sequence = map::sequence_with(problem_, sequence.index, sequence.q, sequence.k);
    arch::forget_memory();
    if (item.first_key >= sequence.k.count) return false;
    item.first_token = sequence.token(problem_, 0);
    item.first_dq_tile = params_.dq.first_tile(sequence, problem_.is_packed(), Config::tile_m);
    const map::Span keys{item.first_key, item.first_key + Config::tile_n};
    item.blocks = sequence.band.queries_of(keys).blocks(Config::tile_m);
    // Queries past the end need no mask, as their lse is infinite, unless a bias there could be
    // NaN. Keys past the end do.
    map::Span of_all = sequence.band.queries_of_all(keys);
    if (!Config::score_terms && of_all.end == sequence.q.count) of_all.end += Config::tile_m - 1;
    if (keys.end > sequence.band.keys) of_all = {};
    item.unmasked_blocks = of_all.whole_blocks(Config::tile_m);
    return true;
  }

  // The first step's tiles go ahead of k and v, whose place is not free until the last item ends.
  CKT_DEVICE void load_item(const KeyItem& item) {
    const auto box_of = [](const map::Rows& rows, int head, int first, int box_rows) -> RowBox {
      return {static_cast<int>(rows.entry), head, rows.first + first, rows.count - first, box_rows};
    };
    const auto keys = [&] {
      return box_of(item.sequence.k, item.kv_head, item.first_key, Config::tile_n);
    };
    Keys::prefetch(params_.k, keys());
    Keys::prefetch(params_.v, keys());
    bool has_keys = false;
    item.for_each_step(plan_.group.divisor, [&](int block, int head) {
      load_pair<Queries>(block_.queries, params_.q, params_.dout,
                         box_of(item.sequence.q, head, block * Config::tile_m, Config::tile_m),
                         Block::kStagesOffset + block_.queries.stage() * Block::kStageBytes);
      if (!has_keys) load_pair<Keys>(block_.keys, params_.k, params_.v, keys(), 0);
      has_keys = true;
    });
  }

  template <class Tile, class Ring>
  CKT_DEVICE void load_pair(Ring& ring, const map::RowMap& first, const map::RowMap& second,
                            const RowBox& box, uint32_t offset) const {
    ring.wait_until_free();
    const arch::TransactionBarrier barrier = ring.expect(2 * Tile::kBytes);
    Tile::load(first, box, block_.base + offset, barrier);
    Tile::load(second, box, block_.base + offset + Tile::kBytes, barrier);
    ring.advance();
  }

  const map::TmaAttentionBackwardPlan& params_;
  const map::AttentionBackwardPlan& plan_;
  const AttentionParams& problem_;
  Block block_;
};

}  // namespace ckt::hopper
