// The argument of a GPU GEMM kernel: the problem, and its division into work items.
#pragma once
#include "ckt/core/schedule.hpp"
#include "ckt/core/tensor_map.hpp"
#include "ckt/core/terms.hpp"
#include "ckt/map/partition.hpp"
#include "ckt/map/tile_order.hpp"

namespace ckt::map {

// How Hopper's kernel stores a finished tile.
enum class TileStore : int32_t {
  general,  // Through math/epilogue.hpp.
  rows,     // A 16-bit result whose columns are adjacent, finished in registers.
  tma,      // The same, with rows of whole, aligned vectors.
};

// Three consumer warpgroups, or the widest tile, leave registers for no more than scaling on the
// way to TileStore::tma.
CKT_INLINE constexpr bool is_lean(int tile_m, int tile_n) { return tile_m > 128 || tile_n > 256; }

// GemmParams as a kernel reads it.
struct Problem {
  int64_t m;
  int64_t n;
  int64_t k;
  MatrixRef a;
  MatrixRef b;
  Packing packing_b;
  TileStore store = TileStore::general;
  float alpha;
  Activation activation;
  float clamp_low;
  float clamp_high;
  MatrixRef out;
  MatrixRef block_scale_a;
  MatrixRef block_scale_b;
  Terms terms;

  explicit Problem(const GemmParams& given)
      : m(given.m),
        n(given.n),
        k(given.k),
        a(given.a),
        b(given.b),
        packing_b(given.packing_b),
        alpha(given.epilogue.alpha),
        activation(given.epilogue.activation),
        clamp_low(given.epilogue.clamp_low),
        clamp_high(given.epilogue.clamp_high),
        out(given.epilogue.out),
        block_scale_a(given.block_scale_a),
        block_scale_b(given.block_scale_b),
        terms(given.epilogue) {}
};

// Each has the dimensions (along a line, lines, inner batch, outer batch).
struct TensorMaps {
  TensorMap a;
  TensorMap b;
  TensorMap out;  // Set only for TileStore::tma.
};

// One group of a list, in device memory.
struct ListedProblem {
  TensorMaps maps;
  Problem problem;
};

struct BatchIndex {
  uint32_t outer;
  uint32_t inner;
};

// From the first matrix of the batch to this one, in elements.
CKT_INLINE constexpr int64_t offset_of(const MatrixRef& matrix, BatchIndex batch) {
  return batch.outer * matrix.batch_strides[0] + batch.inner * matrix.batch_strides[1];
}

// Groups are found as the kernel runs, as their sizes may be known only to the device.
struct Groups {
  uint32_t count = 0;  // Zero if the problem is not grouped.
  const int32_t* offsets = nullptr;
  int64_t offsets_stride = 0;
  const ListedProblem* list = nullptr;  // In place of `offsets` and of the plan's own problem.
};

// Where shared tiles leave their sums: slots of `rows` x tile_n, row-major, of fp32 or int32.
struct Partials {
  void* data = nullptr;
  uint32_t rows = 0;
  // With Reduction::atomic, a shared tile has one slot, which starts as zeros.
  Reduction reduction = Reduction::linear;
};

// On Hopper a "tile" of the plan is a cluster's: its blocks' tiles, one above the other.
struct GemmPlan {
  uint32_t tile_m;
  uint32_t tile_n;
  uint32_t tile_k;
  // Worker w takes units w, w + workers, and so on.
  uint32_t workers;
  Groups groups;
  Partition partition;
  // The partition's tiles count from here, through each matrix of the batch in turn.
  uint32_t first_tile;
  FastDivisor tiles_per_matrix;
  FastDivisor inner_batch;
  TileOrder order;
  Partials partials;
  Problem problem;
};

struct TmaGemmPlan {
  TensorMaps maps;
  // Less than a tile's if A has fewer rows: the copy engine is slow to fill in zeros.
  uint32_t a_bytes_per_stage;
  // TileStore::tma, with no group, term or activation.
  uint32_t stores_plainly;
  // Scales of the whole result, which a block reads once. They are not among the problem's terms.
  const float* tensor_scales[2];
  GemmPlan plan;
  // See arch::CachePolicy.
  uint32_t reads_a_once = false;
  uint32_t reads_b_once = false;
  // Whether loads stop where A and B do. What a stage holds beyond gives sums that are dropped.
  // Where that cuts a box of lines along the depth, these maps have the shorter box.
  uint32_t stops_at_edges = false;
  TensorMap edge_of_a = {};
  TensorMap edge_of_b = {};
};

// What the planner's tensor maps and the kernel agree on.
inline constexpr int kTmaRowBytes = 128;
inline constexpr int kTmaStoreRows = 16;
inline constexpr int kTmaStoreColumns = 64;

}  // namespace ckt::map
