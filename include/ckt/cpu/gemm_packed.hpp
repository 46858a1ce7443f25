// GEMM through packed copies. A block of B stays in the level-2 cache while strips of A, each
// packed just before its use, pass over it.
#pragma once

#include "ckt/cpu/amx.hpp"
#include "ckt/cpu/gemm_shape.hpp"
#include "ckt/cpu/microkernel.hpp"
#include "ckt/cpu/pack.hpp"
#include "ckt/cpu/schedule.hpp"

namespace ckt::cpu::CKT_CPU_ISA {

// Bounds the fp32 sums that a block keeps between steps of K.
inline constexpr int64_t kMostBlockSums = 384 * 1024;

// The block of B narrows no further than this to gain depth, or A would be packed too often.
inline constexpr int64_t kLeastBlockColumns = 256;

// Rows of a column-major A that are packed together, to use whole cache lines and whole vectors.
inline constexpr int64_t kTransposedRows = kHasMatrixUnit ? 32 : 48;
static_assert(kTransposedRows % kTileRows == 0 && kTransposedRows % kLanes == 0);

// With so few rows A stays in cache, and B is the operand to fetch during the arithmetic.
inline constexpr int64_t kFewRows = 128;

// The other half of the cache is for what streams through: A, the sums and the result.
inline int64_t words_in_block_of_b() {
  return smaller<int64_t>(level2_cache_bytes(), 2 << 20) / 2 / sizeof(float);
}

// The words in each step of K; the steps are made even.
inline int64_t words_per_step(int64_t n, int64_t words) {
  const int64_t fitting = words_in_block_of_b() / smaller(n, kLeastBlockColumns);
  const int64_t most = smaller<int64_t>(kMostWords, larger<int64_t>(fitting / 64 * 64, 128));
  const int64_t some_words = larger<int64_t>(words, 1);
  return round_up(ceil_div(some_words, ceil_div(some_words, most)), kWordsPerLookahead);
}

// Rows of A as the microkernel reads them.
struct Strip {
  const float* data;
  int64_t stride;
};

// The matrix unit gains nothing from a copy of whole tiles whose rows are whole cache lines.
template <class T>
CKT_INLINE bool is_read_in_place(const Operand<T>& rows) {
  constexpr int64_t kPerLine = kCacheLineBytes / sizeof(T);
  return kHasMatrixUnit && rows.depth_stride == 1 && rows.lines % kLanes == 0 &&
         rows.depth % kPerLine == 0 && rows.line_stride % kPerLine == 0 &&
         reinterpret_cast<uintptr_t>(rows.data) % kCacheLineBytes == 0;
}

template <class T>
CKT_INLINE Strip prepare_rows(const Operand<T>& rows, float* memory) {
  if (is_read_in_place(rows)) {
    return {reinterpret_cast<const float*>(rows.data), rows.line_stride / kPerWord<T>};
  }
  pack(rows, PackedRows{memory, kStripStride});
  return {memory, kStripStride};
}

// One step of K for one strip of rows.
struct StripProduct {
  Region region;
  Strip a;
  PackedPanels b;
  int64_t words;
  // The strip's sums between steps, tile after tile.
  float* kept_sums;
  bool is_first_step;
  bool is_last_step;
};

template <int kElementsPerWord>
void multiply_strip(const StripProduct& strip, const Epilogue& epilogue, Lookahead& lookahead) {
  alignas(kCacheLineBytes) float final_sums[kTileRows * kTileColumns];
  const Region& region = strip.region;
  const MatrixRef& out = epilogue.out;
  const bool stores_in_place =
      only_copies(epilogue) && (!kHasMatrixUnit || region.rows % kLanes == 0);
  for (int64_t column = 0; column < region.columns; column += kTileColumns) {
    const Region tile = {region.row, region.column + column, region.rows,
                         smaller<int64_t>(kTileColumns, region.columns - column)};
    float* const kept = strip.kept_sums + column * kTileRows;
    TileProduct product = {.a = strip.a.data,
                           .a_stride = strip.a.stride,
                           .b = strip.b.at(column, 0),
                           .words = strip.words,
                           .earlier = strip.is_first_step ? nullptr : kept,
                           .sums = kept,
                           .sums_stride = tile.stride()};
    if (strip.is_last_step) {
      prefetch_result(out, tile);
      product.sums = final_sums;
      if (stores_in_place && tile.columns == tile.stride()) {
        product.sums = static_cast<float*>(out.data) + tile.row * out.row_stride + tile.column;
        product.sums_stride = out.row_stride;
      }
    }
#if defined(CKT_CPU_AMX_BF16)
    amx::microkernel_for(tile.rows, tile.stride() / kLanes)(product, lookahead);
#else
    microkernel_for<kElementsPerWord>(tile.rows, tile.stride() / kLanes)(product, lookahead);
#endif
    if (product.sums == final_sums) finish(epilogue, tile, final_sums);
  }
}

template <class T>
void multiply_packed_block(const GemmParams& problem, const Region& block) {
  const Operand<T> a = rows_of_a<T>(problem, block);
  const Operand<T> b = columns_of_b<T>(problem, block);
  const int64_t step = words_per_step(problem.n, a.words());
  const int64_t panels = ceil_div(block.columns, kTileColumns);
  const int64_t width = panels * kTileColumns;
  const int64_t rows_per_pack = a.runs_along_depth() ? kTileRows : kTransposedRows;
  const bool fetches_b_ahead = problem.m <= kFewRows && problem.m < problem.n;

  const int64_t a_size = rows_per_pack * kStripStride;
  const int64_t b_size = panels * PackedPanels::stride_for(step);
  const int64_t sums_size = a.words() > step ? round_up(block.rows, kTileRows) * width : 0;
  float* const memory = scratch(Scratch::task, a_size + b_size + sums_size);
  const PackedPanels packed_b = {memory + a_size, PackedPanels::stride_for(step)};
  float* const kept_sums = memory + a_size + b_size;
#if defined(CKT_CPU_AMX_BF16)
  const amx::Tiles tiles;
#endif

  // An empty K takes one step too, for the epilogue.
  for (int64_t word = 0; word == 0 || word < a.words(); word += step) {
    const int64_t words = smaller(step, a.words() - word);
    const int64_t lookaheads_per_strip = panels * (words / kWordsPerLookahead);
    const bool is_last_step = word + step >= a.words();
    pack(b.part(0, block.columns, word, step), packed_b);
    if (kHasMatrixUnit) packed_b.pad_depth(block.columns, words);
    Lookahead lookahead;
    if (fetches_b_ahead && !is_last_step) {
      lookahead = Lookahead(b.part(0, block.columns, word + step, step),
                            lookaheads_per_strip * ceil_div(block.rows, kTileRows));
    }
    for (int64_t first = 0; first < block.rows; first += rows_per_pack) {
      const Strip strip = prepare_rows(a.part(first, rows_per_pack, word, step), memory);
      const int64_t end = smaller(first + rows_per_pack, block.rows);
      if (!fetches_b_ahead && end < block.rows) {
        lookahead = Lookahead(a.part(end, rows_per_pack, word, step),
                              lookaheads_per_strip * (rows_per_pack / kTileRows));
      }
      for (int64_t row = first; row < end; row += kTileRows) {
        const int64_t rows = smaller<int64_t>(kTileRows, end - row);
        multiply_strip<kPerWord<T>>({.region = {block.row + row, block.column, rows, block.columns},
                                     .a = {strip.data + (row - first) * strip.stride, strip.stride},
                                     .b = packed_b,
                                     .words = words,
                                     .kept_sums = kept_sums + (sums_size > 0 ? row * width : 0),
                                     .is_first_step = word == 0,
                                     .is_last_step = is_last_step},
                                    problem.epilogue, lookahead);
      }
    }
  }
}

inline void gemm_packed(const GemmParams& given) {
  const GemmParams problem = packed_path_transposes(given) ? transposed(given) : given;
  with_operand_type(problem.a.dtype, [&]<class T>(T) {
    constexpr int64_t kMostColumns = 1024;
    // Copying a word of a dense A takes as long as adding a word's product to this many sums.
    constexpr int64_t kCopyCost = kHasMatrixUnit ? 4 * kLanes : kLanes;
    const int64_t words = ceil_div(problem.k, kPerWord<T>);
    const int64_t step = words_per_step(problem.n, words);
    const int64_t fitting = larger<int64_t>(words_in_block_of_b() / step, kTileColumns);
    const int64_t columns =
        smaller(smaller(fitting, kMostColumns), round_up(problem.n, kTileColumns));
    const int64_t rows = words > step ? kMostBlockSums / columns : problem.m + kTileRows;
    const int64_t a_cost = problem.a.column_stride == 1 ? kCopyCost : 2 * kCopyCost;
    run_blocks(problem,
               {.rows = {.tile = kTileRows, .most = rows, .fetch_cost = a_cost},
                .columns = {.tile = kTileColumns, .most = columns, .fetch_cost = 2 * kCopyCost},
                .least_slice_depth = 4096},
               multiply_packed_block<T>);
  });
}

}  // namespace ckt::cpu::CKT_CPU_ISA
