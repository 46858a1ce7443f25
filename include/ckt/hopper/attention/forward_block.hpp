// What the warps of a forward block share: its item, and the layout of its shared memory.
#pragma once

#include "ckt/hopper/attention/item_ring.hpp"
#include "ckt/hopper/attention/row_tile.hpp"
#include "ckt/map/tma_attention_plan.hpp"

namespace ckt::hopper {

// A tile of queries, and its share of the keys.
struct QueryItem {
  map::Sequence sequence;
  int32_t first_query;
  int32_t first_head;
  int32_t split;
  // Of keys. With none to see, an item has one block, all masked. An item with none ends the work.
  map::Span blocks;
  map::Span unmasked_blocks;
  // For fp8: from q.k to a score, and from v to its value.
  float score_factor;
  float value_factor;

  struct Place {
    int query;
    int head;
    bool exists;
  };

  CKT_DEVICE Place place_of(const map::AttentionPlan& plan, int row) const {
    const int position = plan.pack.quotient(row);
    const int query = first_query + position;
    return {query, first_head + row - position * static_cast<int>(plan.pack.divisor),
            position < plan.grid.positions.divisor && query < sequence.q.count};
  }
};

template <class Config>
struct ForwardBlock {
  using Q = RowTile<typename Config::Element, Config::tile_m, Config::head_dim>;
  using K = RowTile<typename Config::Element, Config::tile_n, Config::head_dim>;
  using V = RowTile<typename Config::ElementV, Config::tile_n, Config::head_dim_v>;
  using QueryRing = StageRing<Config::query_stages, 1>;
  // Keys are freed half a step before values, so each has a ring.
  using KeyRing = StageRing<Config::stages, 1>;
  using Items = ItemRing<QueryItem>;

  // Then v has been widened, so that the weights keep 16 bits.
  static constexpr bool kDescales = sizeof(typename Config::Element) == 1;
  static constexpr int kConsumerWarps = Config::tile_m / 16;

  static constexpr int kKOffset = Config::query_stages * Q::kBytes;
  static constexpr int kVOffset = kKOffset + Config::stages * K::kBytes;
  static constexpr int kQueryRingOffset = kVOffset + Config::stages * V::kBytes;
  static constexpr int kKeyRingOffset = kQueryRingOffset + QueryRing::kBarrierBytes;
  static constexpr int kValueRingOffset = kKeyRingOffset + KeyRing::kBarrierBytes;
  static constexpr int kItemsOffset = kValueRingOffset + KeyRing::kBarrierBytes;
  static_assert(kItemsOffset + Items::kBytes <= Config::lds_bytes);

  CKT_DEVICE explicit ForwardBlock(arch::Lds lds)
      : base(arch::address_of(lds)),
        queries(base + kQueryRingOffset),
        keys(base + kKeyRingOffset),
        values(base + kValueRingOffset),
        items(lds, kItemsOffset) {}

  uint32_t base;
  QueryRing queries;
  KeyRing keys;
  KeyRing values;
  Items items;
};

}  // namespace ckt::hopper
