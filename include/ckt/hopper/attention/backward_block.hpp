// What the warps of a backward block share: its item, and the layout of its shared memory.
#pragma once

#include "ckt/hopper/attention/dq_handover.hpp"
#include "ckt/hopper/attention/item_ring.hpp"
#include "ckt/hopper/attention/row_tile.hpp"
#include "ckt/map/tma_attention_plan.hpp"

namespace ckt::hopper {

// A tile of one kv head's keys. Its steps go through the blocks of queries that see it, the last
// first, and through the group's heads for each. A sequence's tiles so keep abreast, which lets
// them share q and dout in L2, and add to dq in turn without a long wait.
struct KeyItem {
  map::Sequence sequence;
  int64_t first_token;
  int64_t first_dq_tile;
  int32_t first_key;  // Negative: the work has ended.
  int32_t kv_head;
  map::Span blocks;
  map::Span unmasked_blocks;

  template <class Step>
  CKT_DEVICE void for_each_step(int group, Step step) const {
    CKT_KEEP_ROLLED
    for (int block = blocks.end - 1, head = 0; block >= blocks.begin;) {
      step(block, kv_head * group + head);
      if (++head == group) head = 0, --block;
    }
  }
};

template <class Config>
struct BackwardBlock {
  using T = typename Config::Element;
  using Queries = RowTile<T, Config::tile_m, Config::head_dim>;  // Of q or dout.
  using Keys = RowTile<T, Config::tile_n, Config::head_dim>;     // Of k or v.
  using Gradients = RowTile<T, Config::tile_n, Config::tile_m>;  // Of the scores, a row a key.
  using QueryRing = StageRing<Config::stages, 1>;
  using KeyRing = StageRing<1, 1>;
  using Dq = DqHandover<Config::dq_rounds>;
  using Items = ItemRing<KeyItem>;

  static constexpr int kConsumerWarps = 8;
  // Each warpgroup has 64 keys and both their gradients. Where those would not fit its registers,
  // both have the same keys: the first finds the probabilities and dv, and the second the rest.
  static constexpr bool kSharesKeys = Config::tile_n == 64;

  // The warpgroups halve a step's dq by rows if it has 128, and else by columns.
  static constexpr bool kHalvesDqRows = Config::tile_m == 128;
  static constexpr int kDqColumns = kHalvesDqRows ? Config::head_dim : Config::head_dim / 2;
  static constexpr int kDqChunks = kDqColumns / map::DqSums::kChunkColumns;
  // They leave in `dq_rounds` pieces.
  static constexpr int kDqPieceValues = kDqChunks / Config::dq_rounds * map::DqSums::kChunkValues;
  static constexpr int kDqPieceBytes = kDqPieceValues * sizeof(float);

  // A stage's statistics: an array of tile_m values for each of these.
  // Without score terms there is no excess, and lse is in base 2, unless a flag in the excess's
  // place says that one of the stage's is beyond kGreatestExponent.
  enum Statistic { kLse, kDelta, kExcess, kIsCoarse = kExcess, kStatistics };
  static constexpr int kStatisticsBytes = kStatistics * Config::tile_m * sizeof(float);

  static constexpr int kVOffset = Keys::kBytes;
  static constexpr int kStagesOffset = 2 * Keys::kBytes;
  static constexpr int kStageBytes = 2 * Queries::kBytes;
  // Two steps' gradients; or, with shared keys, one step's and then its probabilities.
  static constexpr int kGradientsOffset = kStagesOffset + Config::stages * kStageBytes;
  static constexpr int kDqOffset = kGradientsOffset + 2 * Gradients::kBytes;
  static constexpr int kStatisticsOffset = kDqOffset + 2 * kDqPieceBytes;
  static constexpr int kQueryRingOffset = kStatisticsOffset + Config::stages * kStatisticsBytes;
  static constexpr int kKeyRingOffset = kQueryRingOffset + QueryRing::kBarrierBytes;
  static constexpr int kHandoverOffset = kKeyRingOffset + KeyRing::kBarrierBytes;
  static constexpr int kItemsOffset = round_up(kHandoverOffset + Dq::kBarrierBytes, kVectorBytes);
  static_assert(kItemsOffset + Items::kBytes <= Config::lds_bytes);

  CKT_DEVICE explicit BackwardBlock(arch::Lds lds)
      : lds(lds),
        base(arch::address_of(lds)),
        queries(base + kQueryRingOffset),
        keys(base + kKeyRingOffset),
        dq(base + kHandoverOffset),
        items(lds, kItemsOffset) {}

  CKT_DEVICE uint32_t statistics_offset(Statistic which) const {
    return kStatisticsOffset + queries.stage() * kStatisticsBytes +
           which * Config::tile_m * sizeof(float);
  }

  // Of a query among the statistics. A lane's four in each 16 are one vector.
  CKT_DEVICE static int statistic_place(int query) {
    return (query & ~14) | (query & 6) << 1 | (query & 8) >> 2;
  }

  arch::Lds lds;
  uint32_t base;
  QueryRing queries;
  KeyRing keys;
  Dq dq;
  Items items;
};

}  // namespace ckt::hopper
