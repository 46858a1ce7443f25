// How attention's work is cut into items on a GPU, and what its kernels get beyond the problem.
#pragma once

#include "ckt/core/fast_divisor.hpp"
#include "ckt/map/sequences.hpp"

namespace ckt::map {

// Tiles of positions, of each line. A line is a head, or a pack of heads, of one sequence; or, if
// tensors are packed, of all of them. Lines go in sections whose keys and values fit L2 together.
// Within a section the items go by tile, then line, then split.
struct TileGrid {
  uint32_t items = 0;  // Below 2^31. A batch with more takes several launches.
  int64_t first_sequence = 0;
  FastDivisor positions;  // Of a tile.
  FastDivisor splits;
  FastDivisor lines_per_sequence;
  uint32_t tiles = 0;  // Of a line.
  FastDivisor section_tiles;
  FastDivisor section_lines;
  uint32_t whole_sections = 0;
  FastDivisor last_section_lines;
  // Under a causal mask the last queries take the longest, and so should start first.
  int32_t backwards = 0;

  // A packed sequence's tiles start at tile start / positions + index. That leaves each enough, and
  // needs no running sum of lengths, which only the device knows.
  static constexpr int64_t packed_tiles(int64_t rows, int64_t sequences, int32_t positions) {
    return rows / positions + sequences + 1;
  }

  static constexpr TileGrid of(uint32_t lines, uint32_t lines_per_sequence, uint32_t tiles,
                               uint32_t positions, uint32_t splits, uint32_t section_lines) {
    section_lines = smaller(section_lines, lines);
    return {.items = lines * tiles * splits,
            .positions = FastDivisor::of(positions),
            .splits = FastDivisor::of(splits),
            .lines_per_sequence = FastDivisor::of(lines_per_sequence),
            .tiles = tiles,
            .section_tiles = FastDivisor::of(section_lines * tiles),
            .section_lines = FastDivisor::of(section_lines),
            .whole_sections = lines / section_lines,
            .last_section_lines = FastDivisor::of(larger(lines % section_lines, 1u))};
  }
};

struct LineTile {
  int64_t sequence;  // For sequence_of.
  int32_t line;      // Within the sequence.
  int32_t first;     // Its first position. If the sequence has none there, the item is void.
  int32_t split;
};

// `starts` and `rows` are those of the tensor that is tiled.
CKT_DEVICE LineTile tile_of(const TileGrid& grid, uint32_t item, const IndexRef& starts,
                            int64_t sequences, int32_t rows) {
  const uint32_t place = grid.splits.quotient(item);
  const uint32_t section = grid.section_tiles.quotient(place);
  const uint32_t within = place - section * grid.section_tiles.divisor;
  const FastDivisor lines =
      section < grid.whole_sections ? grid.section_lines : grid.last_section_lines;
  const uint32_t rank = lines.quotient(within);
  const uint32_t line = section * grid.section_lines.divisor + within - rank * lines.divisor;
  uint32_t tile = grid.backwards ? grid.tiles - 1 - rank : rank;
  uint32_t sequence = grid.lines_per_sequence.quotient(line);
  const auto own_line = static_cast<int32_t>(line - sequence * grid.lines_per_sequence.divisor);
  if (starts.data) {
    uint32_t first_tile = 0;
    bool has_fallen = false;
    CKT_KEEP_ROLLED
    for (uint32_t last = static_cast<uint32_t>(sequences); sequence < last;) {
      const uint32_t middle = last - (last - sequence) / 2;
      const uint32_t its_first =
          grid.positions.quotient(packed_start(starts, middle, sequences, rows)) + middle;
      if (its_first <= tile) {
        sequence = middle;
        has_fallen |= its_first < first_tile;
        first_tile = its_first;
      } else {
        last = middle - 1;
      }
    }
    // Boundaries that fall could hide a sequence's first tiles, for which a later one may wait.
    const uint32_t past_end = grid.positions.quotient(rows) + 1;
    tile = has_fallen ? past_end : smaller(tile - first_tile, past_end);
  }
  return {grid.first_sequence + sequence, own_line,
          static_cast<int32_t>(tile * grid.positions.divisor),
          static_cast<int32_t>(item - place * grid.splits.divisor)};
}

// What each split of the keys leaves for the merge, in fp32, at place(...) of each array. Every
// split writes both for every query, even if it has no keys. No sink is counted yet.
struct SplitStates {
  // The greatest score in natural units, or -inf; and the sum of exp(score - that).
  Array<float, 2>* statistics = nullptr;
  // `pitch` values: the sum of exp(score - that) * v, with dropout and descale applied in full.
  float* sums = nullptr;
  int32_t pitch = 0;  // v_head_size, rounded up to 16.

  CKT_DEVICE static int64_t place(int64_t token, int32_t head, int32_t heads, int32_t split,
                                  int32_t splits) {
    return (token * heads + head) * splits + split;
  }
};

// The forward pass. Row r of a tile is query first + r / pack of head line * pack + r % pack; the
// rows from positions * pack on are idle. q has vector rows, and so do k and v unless they are a
// cache. With one split the kernel writes out and lse, and with more only `states`.
struct AttentionPlan {
  AttentionParams problem;
  TileGrid grid;
  uint32_t first_item = 0;  // Block b takes item first_item + b.
  FastDivisor pack;         // Divides `group`.
  FastDivisor group;        // heads / kv_heads.
  FastDivisor page_size;    // problem.keys, or 1 if that is 0.
  SplitStates states;
};

// What the backward pass needs of each query, at head * tokens + token of each array. A probability
// is exp2((score - lse) * log2(e) - excess).
struct RowStatistics {
  float* lse = nullptr;    // With +inf for -inf, so that probabilities come out as zero.
  float* delta = nullptr;  // dout . out
  // Zero, but where a bias is so large that lse, in fp32, has lost the logarithm of the sum.
  float* excess = nullptr;
};

// q, k, v and dout have vector rows. An item of `key_grid` has a tile of one kv head's keys, for
// all the query heads of its group, and writes dk and dv. One of `query_grid` has a tile of one
// head's queries, and writes dq. Block b takes item first_item + b of the two grids end to end.
struct AttentionBackwardPlan {
  AttentionBackwardParams problem;
  TileGrid key_grid;
  TileGrid query_grid;
  uint32_t first_item = 0;
  FastDivisor group;
  RowStatistics rows;
};

}  // namespace ckt::map
