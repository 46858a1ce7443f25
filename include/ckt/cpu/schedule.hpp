// Divides a GEMM into tasks that share nothing and never wait for one another.
#pragma once

#include "ckt/cpu/epilogue.hpp"
#include "ckt/cpu/support.hpp"
#include "ckt/cpu/thread_pool.hpp"
#include "ckt/cpu/words.hpp"

namespace ckt::cpu::CKT_CPU_ISA {

// What a path asks of its blocks along one dimension of the result.
struct AxisRule {
  // Blocks start on multiples of this, so each element meets the same code whatever the grid.
  int64_t tile;
  int64_t most;
  // What each row (or column) of a block costs to fetch, in elements of the block.
  int64_t fetch_cost;
};

struct BlockRule {
  AxisRule rows;
  AxisRule columns;
  // The shallowest slice of K that is worth a partial result of its own.
  int64_t least_slice_depth;
};

// One dimension, cut into blocks that differ by at most a tile.
struct Axis {
  int64_t size;
  int64_t tile;
  int64_t blocks;

  CKT_INLINE int64_t tiles() const { return ceil_div(size, tile); }
  CKT_INLINE int64_t longest() const { return ceil_div(tiles(), blocks) * tile; }
  CKT_INLINE int64_t start(int64_t block) const {
    return smaller(size, (tiles() / blocks * block + smaller(block, tiles() % blocks)) * tile);
  }
};

struct Grid {
  Axis rows;
  Axis columns;

  CKT_INLINE int64_t blocks() const { return rows.blocks * columns.blocks; }
  CKT_INLINE Region block(int64_t index) const {
    const int64_t i = index / columns.blocks;
    const int64_t j = index % columns.blocks;
    const int64_t row = rows.start(i);
    const int64_t column = columns.start(j);
    return {row, column, rows.start(i + 1) - row, columns.start(j + 1) - column};
  }
};

// Weighs the fetching that small blocks repeat against the threads that large ones leave idle.
inline Grid choose_grid(int64_t m, int64_t n, int64_t depth, int64_t slices,
                        const BlockRule& rule) {
  // In vector multiply-adds: a few microseconds, below which handing work over gains nothing.
  constexpr double kLeastWorkOfThread = kHasMatrixUnit ? 12e4 : 3e4;
  constexpr int kMostTasksPerThread = 8;

  const auto block_cost = [&](double rows, double columns) {
    return rows * columns + rows * rule.rows.fetch_cost + columns * rule.columns.fetch_cost;
  };
  const auto fewest_blocks = [](int64_t size, const AxisRule& axis) {
    return Axis{size, axis.tile, ceil_div(size, axis.most / axis.tile * axis.tile)};
  };
  const Grid coarsest = {fewest_blocks(m, rule.rows), fewest_blocks(n, rule.columns)};
  const double work = block_cost(m, n) * larger<int64_t>(depth, kLanes) * slices / kLanes;
  const int64_t threads = smaller<double>(thread_count(), work / kLeastWorkOfThread);
  if (threads <= 1) return coarsest;

  // Threads are never equally fast: the last ends this much of a task late, more among many.
  const double straggle = 0.07 * __builtin_sqrt(threads);
  const auto duration = [&](const Grid& grid) {
    return (ceil_div(grid.blocks() * slices, threads) + straggle) *
           block_cost(smaller(m, grid.rows.longest()), grid.columns.longest());
  };
  Grid best = coarsest;
  double least = duration(best);
  for (int rounds = 1; rounds <= kMostTasksPerThread; ++rounds) {
    const int64_t blocks = rounds * threads / slices;
    const int64_t most_rows = smaller(coarsest.rows.tiles(), blocks / coarsest.columns.blocks);
    Grid grid = coarsest;
    for (; grid.rows.blocks <= most_rows; grid.rows.blocks += 1 + grid.rows.blocks / 8) {
      grid.columns.blocks = smaller(blocks / grid.rows.blocks, grid.columns.tiles());
      if (const double time = duration(grid); time < least) {
        least = time;
        best = grid;
      }
    }
  }
  return best;
}

// A small result cannot occupy many threads, so a deep K is cut up too. The cuts fix the order of
// summation, and therefore follow from the shape alone.
inline Axis choose_slices(const GemmParams& problem, const BlockRule& rule) {
  constexpr int64_t kMostSlices = 16;
  constexpr int64_t kMostPartialSums = 1 << 20;
  constexpr int64_t kLargestSlicedResult = 1 << 16;
  constexpr int64_t kDepthTile = 64;
  const int64_t sums = problem.m * round_up(problem.n, kLanes);
  if (sums > kLargestSlicedResult) return {problem.k, kDepthTile, 1};
  const int64_t most = smaller(problem.k / rule.least_slice_depth, kMostPartialSums / sums);
  int64_t slices = 1;
  while (2 * slices <= smaller(most, kMostSlices)) slices *= 2;
  return {problem.k, kDepthTile, slices};
}

// Adds up the slices' partial results, in order, and finishes them.
inline void finish_slices(const GemmParams& problem, float* partials, int64_t slices) {
  constexpr int64_t kSumsPerTask = 4096;
  const int64_t stride = round_up(problem.n, kLanes);
  const int64_t rows_per_task = ceil_div(kSumsPerTask, stride);
  parallel_for(ceil_div(problem.m, rows_per_task), [&](int64_t task) {
    const int64_t row = task * rows_per_task;
    const Region region = {row, 0, smaller(rows_per_task, problem.m - row), problem.n};
    float* const sums = partials + row * stride;
    for (int64_t slice = 1; slice < slices; ++slice) {
      const float* const partial = sums + slice * problem.m * stride;
      for (int64_t i = 0; i < region.rows * stride; i += kLanes) {
        store(sums + i, load(sums + i) + load(partial + i));
      }
    }
    finish(problem.epilogue, region, sums);
  });
}

// Computes and finishes one region of a problem.
using BlockFunction = void (*)(const GemmParams&, const Region&);

inline void run_blocks(const GemmParams& problem, const BlockRule& rule, BlockFunction function) {
  const Axis slices = choose_slices(problem, rule);
  const Grid grid = choose_grid(problem.m, problem.n, slices.longest(), slices.blocks, rule);
  if (slices.blocks == 1) {
    return parallel_for(grid.blocks(), [&](int64_t task) { function(problem, grid.block(task)); });
  }

  const int64_t stride = round_up(problem.n, kLanes);
  float* const partials = scratch(Scratch::call, slices.blocks * problem.m * stride);
  // Clears each row's padding.
  for (int64_t row = 1; row <= slices.blocks * problem.m; ++row) {
    store(partials + row * stride - kLanes, Vector{});
  }
  parallel_for(slices.blocks * grid.blocks(), [&](int64_t task) {
    const int64_t slice = task / grid.blocks();
    const int64_t start = slices.start(slice);
    const int64_t size = size_of(problem.a.dtype);
    GemmParams part = problem;
    part.k = slices.start(slice + 1) - start;
    part.a.data = static_cast<char*>(part.a.data) + start * part.a.column_stride * size;
    part.b.data = static_cast<char*>(part.b.data) + start * part.b.row_stride * size;
    part.epilogue = {};
    part.epilogue.out = {partials + slice * problem.m * stride, stride, 1, DType::fp32, 0};
    function(part, grid.block(task % grid.blocks()));
  });
  finish_slices(problem, partials, slices.blocks);
}

// The rows of A, and the columns of B, that a region needs.
template <class T>
CKT_INLINE Operand<T> rows_of_a(const GemmParams& problem, const Region& region) {
  const MatrixRef& a = problem.a;
  return {static_cast<const T*>(a.data) + region.row * a.row_stride, a.row_stride, a.column_stride,
          region.rows, problem.k};
}

template <class T>
CKT_INLINE Operand<T> columns_of_b(const GemmParams& problem, const Region& region) {
  const MatrixRef& b = problem.b;
  return {static_cast<const T*>(b.data) + region.column * b.column_stride, b.column_stride,
          b.row_stride, region.columns, problem.k};
}

}  // namespace ckt::cpu::CKT_CPU_ISA
