// The argument of a GPU GEMM kernel: the problem, and its division into work items.
#pragma once

#include "ckt/core/gemm_params.hpp"
#include "ckt/core/tensor_map.hpp"
#include "ckt/map/tile_order.hpp"

namespace ckt::map {

// One output tile and a range of its depth.
struct WorkItem {
  Tile tile;
  int64_t k_begin;
  int64_t k_end;
};

// The data-parallel schedule: an item is the whole depth of a tile.
struct GemmPlan {
  GemmParams problem;
  TileOrder order;
  // A problem with more tiles than a grid holds takes several launches.
  uint32_t first_item = 0;

  CKT_INLINE constexpr uint32_t items() const { return order.tiles; }
  CKT_INLINE constexpr WorkItem item(uint32_t index) const {
    return {order.tile(index), 0, problem.k};
  }
};

// On Hopper a "tile" of the plan is a cluster's: its blocks' tiles, one above the other.
struct TmaGemmPlan {
  TensorMap a;
  TensorMap b;
  TensorMap out;  // Set only if stores_by_tma.
  GemmPlan plan;
  // The result has the operands' 16-bit type and rows of whole, aligned vectors, and any `bias`
  // and `c` have aligned rows of that type or fp32.
  int32_t stores_by_tma = 0;
};

// What the planner's tensor maps and the kernel agree on.
inline constexpr int kTmaRowBytes = 128;
inline constexpr int kTmaStoreRows = 16;
inline constexpr int kTmaStoreColumns = 64;

}  // namespace ckt::map
