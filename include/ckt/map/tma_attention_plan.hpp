// What Hopper's own attention kernels get beyond the common plans.
#pragma once

#include "ckt/core/tensor_map.hpp"
#include "ckt/map/attention_plan.hpp"

namespace ckt::map {

// Lets the copy engine cut a box off at a sequence's end, wherever in the tensor that lies.
//
// The dimensions are (column, head, place, end, wrap). `place` has kPlaces rows, and `end` goes
// through all entries' rows. A box at place kPlaces - n, whose `end` is that of row r, so holds the
// n rows before r, and then zeros. Its `wrap` is kPlaces, at a stride that takes those rows off the
// address again, modulo 2^64. Starting the map below the tensor instead would fault: the engine
// touches a map's first byte when it fills in zeros.
struct RowMap {
  static constexpr int32_t kPlaces = 1 << 30;

  TensorMap boxes;
  // What an entry, and a row, add to `end`.
  uint32_t entry_step;
  uint32_t row_step;
};

// How blocks that stay on the chip come by their items.
struct Workers {
  uint32_t count = 0;
  // Zero at the launch, and counted up for each item. If null, block b takes items b, b + count...
  uint32_t* tickets = nullptr;
};

struct TmaAttentionPlan {
  RowMap q, k, v;
  Workers workers;
  int32_t box_keys;          // Of k's and v's boxes. It divides a tile, and a page.
  uint32_t reads_keys_once;  // And values. See arch::CachePolicy.
  AttentionPlan plan;
};

// dq in fp32, as the blocks of all key tiles add it up. A tile of queries is chunks of 64 rows by
// 32 columns, in row-major order. Within one, values stay as a warpgroup holds them: four for each
// of its threads in turn, four times over.
struct DqSums {
  static constexpr int kChunkColumns = 32;
  static constexpr int kChunkValues = 64 * kChunkColumns;

  float* data = nullptr;
  // For each tile, how many key tiles have added theirs. Null if they may come in any order, in
  // which case `data` starts as zeros.
  uint32_t* turns = nullptr;
  int32_t tile_rows = 0;
  int32_t tile_columns = 0;
  int64_t tiles_per_head = 0;
  int32_t tiles_per_entry = 0;

  // `rows` is tile_rows, which a caller may know at compile time.
  CKT_DEVICE int64_t first_tile(const Sequence& of, bool is_packed, uint32_t rows) const {
    return is_packed ? of.q.first / rows + of.index : of.q.entry * tiles_per_entry;
  }
};

struct TmaAttentionBackwardPlan {
  RowMap q, k, v, dout;
  Workers workers;
  DqSums dq;
  AttentionBackwardPlan plan;
};

// For the kernel that rounds the sums into dq. Block b takes item b of the plan's query grid.
struct DqPlan {
  DqSums dq;
  AttentionBackwardPlan plan;
};

}  // namespace ckt::map
