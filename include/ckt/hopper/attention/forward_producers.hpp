// The forward block's loading warps: one each for q, k and v, so that none waits behind another.
#pragma once

#include "ckt/hopper/attention/forward_block.hpp"

namespace ckt::hopper {

template <class Config>
class ForwardProducers {
  using Block = ForwardBlock<Config>;

 public:
  CKT_DEVICE ForwardProducers(const map::TmaAttentionPlan& params, arch::Lds lds)
      : params_(params), plan_(params.plan), block_(lds) {}

  // Being furthest ahead, this warp also finds the items.
  CKT_DEVICE void load_keys() {
    const map::Workers& workers = params_.workers;
    CKT_KEEP_ROLLED
    for (uint32_t index = arch::block_index(); index < plan_.grid.items; index += workers.count) {
      const QueryItem item = item_at(index);
      // A ticket is taken late, for the balance's sake, and its answer comes under the last wait.
      const auto draw = [&] {
        if (workers.tickets && arch::fresh_lane_index() == 0) {
          index = arch::take_ticket(workers.tickets);
        }
      };
      if (item.blocks.is_empty()) {
        draw();
      } else {
        publish(item);
        load_blocks<typename Block::K>(params_.k, item, block_.keys, Block::kKOffset, draw);
      }
      index = arch::uniform(index);
    }
    publish({});
  }

  CKT_DEVICE void load_values() {
    for_each_item([&](const QueryItem& item) {
      load_blocks<typename Block::V>(params_.v, item, block_.values, Block::kVOffset, [] {});
    });
  }

  CKT_DEVICE void load_queries() {
    using Q = typename Block::Q;
    for_each_item([&](const QueryItem& item) {
      const map::Rows& rows = item.sequence.q;
      const int positions = plan_.grid.positions.divisor;
      const RowBox box{static_cast<int>(rows.entry), item.first_head, rows.first + item.first_query,
                       rows.count - item.first_query, positions};
      auto& ring = block_.queries;
      if (arch::elect_one()) {
        if constexpr (Config::query_stages == 1) Q::prefetch(params_.q, box);
        ring.wait_until_free();
        Q::load(params_.q, box, block_.base + ring.stage() * Q::kBytes,
                ring.expect(positions * plan_.pack.divisor * Q::kPanels * Q::kLineBytes));
      }
      ring.advance();
    });
  }

 private:
  // Taller tiles are bound by their products, and some have no register to spare for the choice.
  template <class Tile>
  CKT_DEVICE void load_box(const map::RowMap& map, const RowBox& box, uint32_t address,
                           arch::TransactionBarrier barrier) const {
    if constexpr (Config::tile_m == 64) {
      Tile::load(map, box, address, barrier, arch::CachePolicy(params_.reads_keys_once));
    } else {
      Tile::load(map, box, address, barrier);
    }
  }

  CKT_DEVICE void publish(const QueryItem& item) {
    if (arch::elect_one()) {
      block_.items.vacancy() = item;
      block_.items.publish();
    }
    arch::warp_barrier();
  }

  template <class Load>
  CKT_DEVICE void for_each_item(Load load) {
    CKT_KEEP_ROLLED
    while (!block_.items.take().blocks.is_empty()) {
      load(block_.items.taken());
      arch::warp_barrier();
      block_.items.release();
    }
  }

  // It has no blocks if the sequence has no such tile.
  CKT_DEVICE QueryItem item_at(uint32_t index) const {
    const AttentionParams& problem = plan_.problem;
    const map::LineTile tile =
        map::tile_of(plan_.grid, index, problem.query_starts, problem.sequences, problem.queries);
    QueryItem item{map::sequence_of<Config::has_cache>(problem, tile.sequence), tile.first,
                   tile.line * static_cast<int>(plan_.pack.divisor), tile.split};
    map::Band& band = item.sequence.band;
    if (tile.first >= band.queries) return item;
    const map::Span queries{tile.first,
                            tile.first + static_cast<int>(plan_.grid.positions.divisor)};
    item.blocks = band.keys_of(queries).blocks(Config::tile_n);
    if (plan_.grid.splits.divisor > 1) {
      item.blocks = item.blocks.part(tile.split, plan_.grid.splits.divisor);
    }
    if (item.blocks.is_empty()) {
      item.blocks = {0, 1};
      band.keys = 0;
    }
    item.unmasked_blocks = band.keys_of_all(queries).whole_blocks(Config::tile_n);
    if constexpr (Block::kDescales) find_factors(item);
    return item;
  }

  // Each tensor has one for all the item's rows.
  CKT_DEVICE void find_factors(QueryItem& item) const {
    const auto factor = [](const Descale& descale, const map::Rows& rows, int head) {
      const TensorRef& each = descale.factors;
      return descale.value *
             (each.data ? arch::global_load(each.row<float>(rows.entry, head, 0)) : 1);
    };
    const AttentionParams& problem = plan_.problem;
    const int kv_head = plan_.group.quotient(item.first_head);
    item.score_factor = problem.scale *
                        factor(problem.descale_q, item.sequence.q, item.first_head) *
                        factor(problem.descale_k, item.sequence.k, kv_head);
    item.value_factor = factor(problem.descale_v, item.sequence.k, kv_head);
    // The consumers apply such a factor where they mask.
    if (!(item.score_factor > 0)) item.unmasked_blocks = {};
  }

  template <class Tile, class Ring, class BeforeLast>
  CKT_DEVICE void load_blocks(const map::RowMap& map, const QueryItem& item, Ring& ring,
                              uint32_t offset, BeforeLast before_last) const {
    const int head = plan_.group.quotient(item.first_head);
    const map::Rows rows = item.sequence.k;
    const int keys = item.sequence.band.keys;
    const int end = item.blocks.end * Config::tile_n;
    CKT_KEEP_ROLLED
    for (int key = item.blocks.begin * Config::tile_n; key < end; key += Config::tile_n) {
      if (key + Config::tile_n == end) before_last();
      const uint32_t stage = block_.base + offset + ring.stage() * Tile::kBytes;
      if (Config::has_cache && plan_.problem.cache.pages.data) {
        load_pages<Tile>(map, rows.entry, head, key, keys, ring, stage);
      } else if (arch::elect_one()) {
        ring.wait_until_free();
        load_box<Tile>(
            map, {static_cast<int>(rows.entry), head, rows.first + key, keys - key, Config::tile_n},
            stage, ring.expect(Tile::kBytes));
      }
      arch::warp_barrier();
      ring.advance();
    }
  }

  // Lanes take the boxes in turn.
  template <class Tile, class Ring>
  CKT_DEVICE void load_pages(const map::RowMap& map, int64_t slot, int head, int first_key,
                             int keys, const Ring& ring, uint32_t stage) const {
    const Cache& cache = plan_.problem.cache;
    const int lane = arch::fresh_lane_index();
    CKT_KEEP_ROLLED
    for (int first = 0; first < Config::tile_n; first += arch::kWaveSize * params_.box_keys) {
      const int row = first + lane * params_.box_keys;
      const int key = first_key + row;
      const int page = plan_.page_size.quotient(key);
      const int64_t entry =
          row < Config::tile_n && key < keys ? map::entry_of_page(cache, slot, page) : 0;
      if (first == 0) {
        ring.wait_until_free();
        if (lane == 0) ring.expect(Tile::kBytes);
        arch::warp_barrier();
      }
      if (row < Config::tile_n) {
        const RowBox box{static_cast<int>(map::clamped(entry, cache.entries - 1)), head,
                         key - page * static_cast<int>(plan_.page_size.divisor), keys - key,
                         params_.box_keys};
        load_box<Tile>(map, box, stage + row * Tile::kLineBytes, ring.landing());
      }
    }
  }

  const map::TmaAttentionPlan& params_;
  const map::AttentionPlan& plan_;
  Block block_;
};

}  // namespace ckt::hopper
