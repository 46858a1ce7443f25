// What one block of the forward pass does: its shape, from the config, and its item, from the plan.
#pragma once

#include "ckt/map/attention_plan.hpp"
#include "ckt/wave/attention/panel_tile.hpp"

namespace ckt::wave {

// wave_m waves share out the rows. wave_n waves share out V's columns, and each of them computes
// the same scores: that is for few rows, where memory sets the pace, and for the largest heads.
template <class Config>
struct ForwardShape {
  using Stored = typename Config::Element;
  static constexpr bool kIsFp8 = kSameType<Stored, Fp8>;
  using Result = Conditional<kIsFp8, BFloat16, Stored>;
  // Of the scores, and of P.V.
  using Layout = LaneLayout<Result, Config::warp_tile_m>;
  using KeyLayout =
      Conditional<Config::multiplies_fp8, LaneLayout<Stored, Config::warp_tile_m>, Layout>;

  static constexpr int kKeys = Config::tile_n;
  static constexpr int kWaves = Config::wave_m * Config::wave_n;
  static constexpr int kThreads = kWaves * arch::kWaveSize;
  static constexpr int kWaveRows = Config::tile_m / Config::wave_m;
  static constexpr int kWaveColumns = Config::head_dim_v / Config::wave_n;

  using Queries = Operand<KeyLayout, kWaveRows, Config::head_dim>;
  using Scores = Sums<Layout, kWaveRows, kKeys>;
  using Probabilities = Operand<Layout, kWaveRows, kKeys>;
  using Output = Sums<Layout, kWaveRows, kWaveColumns>;
  using KeyLoader =
      TileLoader<Stored, KeyLayout, kKeys, Config::head_dim, kThreads, Orientation::plain>;
  using ValueLoader =
      TileLoader<Stored, Layout, kKeys, Config::head_dim_v, kThreads, Orientation::transposed>;

  // LDS has K's tile, V's, and then the table of a GatheredKeys; or two stages of those tiles, if
  // loads go straight to them.
  static constexpr uint32_t kValuesAt = KeyLoader::Tile::kBytes;
  static constexpr uint32_t kTableAt = kValuesAt + ValueLoader::Tile::kBytes;

  CKT_DEVICE static Lane lane() {
    const Lane lane = Lane::afresh<kThreads>();
    if (!Config::saves_registers) return lane;
    // NVIDIA's compiler would still keep every address.
    const int thread = arch::unrecognised(lane.thread) & Lane::mask_of(kThreads);
    return {thread, thread % arch::kWaveSize, lane.wave};
  }
  CKT_DEVICE static int first_row(const Lane& lane) {
    return lane.wave / Config::wave_n * kWaveRows;
  }
  CKT_DEVICE static int first_column(const Lane& lane) {
    return lane.wave % Config::wave_n * kWaveColumns;
  }
};

struct ForwardItem {
  map::Sequence sequence;
  FastDivisor pack;
  int first_query;
  int first_head;
  int kv_head;
  int split;
  int rows;          // The tile's later rows are idle. The item is void unless it has some.
  map::Span blocks;  // Of keys: the split's share of those that any row sees.
  map::Span keys;    // Those of them that any row sees. No other is ever read.

  template <bool kHasCache, int kKeys>
  CKT_DEVICE static ForwardItem of(const map::AttentionPlan& plan) {
    const AttentionParams& problem = plan.problem;
    const map::LineTile tile =
        map::tile_of(plan.grid, plan.first_item + arch::block_index(), problem.query_starts,
                     problem.sequences, problem.queries);
    const map::Sequence sequence = map::sequence_of<kHasCache>(problem, tile.sequence);
    const int pack = plan.pack.divisor;
    const int queries = map::clamped(sequence.q.count - tile.first, plan.grid.positions.divisor);
    const map::Span seen = sequence.band.keys_of(map::Span{tile.first, tile.first + queries});
    const map::Span blocks = seen.blocks(kKeys).part(tile.split, plan.grid.splits.divisor);
    return {sequence,
            plan.pack,
            tile.first,
            tile.line * pack,
            static_cast<int>(plan.group.quotient(tile.line * pack)),
            tile.split,
            queries * pack,
            blocks,
            {larger(seen.begin, blocks.begin * kKeys), smaller(seen.end, blocks.end * kKeys)}};
  }

  CKT_DEVICE int query(int row) const { return first_query + pack.quotient(row); }
  CKT_DEVICE int head(int row) const {
    return first_head + row - pack.quotient(row) * pack.divisor;
  }
  // Those of `count` rows from `first`.
  CKT_DEVICE map::Span queries(int first, int count) const {
    if (first >= rows) return {0, 0};
    return {query(first), query(smaller(first + count, rows) - 1) + 1};
  }

  // Of q, out or lse. Null for an idle row.
  template <class T>
  CKT_DEVICE T* row_of(const TensorRef& tensor, int row) const {
    if (row >= rows) return nullptr;
    return tensor.row<T>(sequence.q.entry, head(row), sequence.q.first + query(row));
  }

  // `keys`, counted from `first_key`.
  CKT_DEVICE map::Span keys_from(int first_key) const {
    return {keys.begin - first_key, keys.end - first_key};
  }
};

}  // namespace ckt::wave
