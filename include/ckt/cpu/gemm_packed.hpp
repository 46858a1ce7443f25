// GEMM through packed copies. A block of B stays in the level-2 cache while strips of A, each
// packed just before its use, pass over it.
#pragma once

#include "ckt/cpu/amx.hpp"
#include "ckt/cpu/block_scales.hpp"
#include "ckt/cpu/gemm_schedule.hpp"
#include "ckt/cpu/microkernel.hpp"
#include "ckt/cpu/pack.hpp"
#include "ckt/cpu/support.hpp"

namespace ckt::cpu::CKT_CPU_ISA {

// Bounds the sums that a block keeps between steps of K.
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

// The words in each step of K; the steps are made even, and hold whole blocks of scales.
inline int64_t words_per_step(const Product& product, int64_t words, int64_t per_word) {
  const int64_t some_words = larger<int64_t>(words, 1);
  const int64_t unit = product.has_block_scales ? kScaleBlock / per_word : kWordsPerLookahead;
  constexpr int64_t kLeastWords = 128;
  if (some_words <= kLeastWords) return round_up(some_words, unit);
  const int64_t fitting = words_in_block_of_b() / smaller(product.n, kLeastBlockColumns);
  const int64_t most = smaller<int64_t>(kMostWords, larger(fitting / 64 * 64, kLeastWords));
  return round_up(ceil_div(some_words, ceil_div(some_words, most)), unit);
}

// Rows of A as the microkernel reads them.
struct Strip {
  const float* data;
  int64_t stride;
};

// The matrix unit gains nothing from a copy of whole tiles whose rows are whole cache lines.
template <class Sum>
CKT_INLINE bool is_read_in_place(const Operand& rows) {
  constexpr int64_t kPerLine = kCacheLineFloats * kPerWord<Sum>;
  return kHasMatrixUnit && rows.size * kPerWord<Sum> == 4 && rows.depth_stride == 1 &&
         rows.lines % kLanes == 0 && rows.depth % kPerLine == 0 &&
         rows.line_stride % kPerLine == 0 &&
         reinterpret_cast<uintptr_t>(rows.data) % kCacheLineBytes == 0;
}

template <class Sum>
CKT_INLINE Strip prepare_rows(const Operand& rows, float* memory) {
  if (is_read_in_place<Sum>(rows)) {
    return {reinterpret_cast<const float*>(rows.data), rows.line_stride / kPerWord<Sum>};
  }
  pack<Sum>(rows, PackedRows{memory, kStripStride});
  return {memory, kStripStride};
}

// Whether B was preshuffled into the very words that the microkernel reads.
template <class Sum>
CKT_INLINE bool is_b_ready(const Product& product) {
  return product.panels.columns == kTileColumns && product.panels.interleave == kPerWord<Sum> &&
         size_of(product.b.dtype) * kPerWord<Sum> == 4;
}

template <class Sum>
CKT_INLINE PackedPanels prepare_columns(const Product& product, const Operand& columns,
                                        const PackedPanels& memory) {
  if (!product.is_preshuffled()) {
    pack<Sum>(columns, memory);
  } else if (is_b_ready<Sum>(product)) {
    return {reinterpret_cast<float*>(const_cast<char*>(columns.data)),
            kTileColumns * columns.line_stride / kPerWord<Sum>};
  } else {
    // Narrow panels are widened as they stream in.
    with_words_of_panels<Sum>(columns, [&](const auto& words) { widen_panels(words, memory); });
  }
  if (kHasMatrixUnit) memory.pad_depth(columns.lines, ceil_div(columns.depth, kPerWord<Sum>));
  return memory;
}

// One step of K for one strip of rows.
struct StripProduct {
  Region region;
  Strip a;
  PackedPanels b;
  int64_t first_depth;
  int64_t words;
  // The strip's sums between steps, tile after tile.
  float* kept_sums;
  bool is_first_step;
  bool is_last_step;
};

template <class Sum>
CKT_INLINE Microkernel microkernel_of(const Region& tile) {
#if defined(CKT_CPU_AMX_BF16)
  return amx::microkernel_for<Sum>(tile.rows, stride_of(tile) / kLanes);
#else
  return microkernel_for<Sum>(tile.rows, stride_of(tile) / kLanes);
#endif
}

// Does what the microkernel would, a block of scales at a time. Its totals are floats.
template <class Sum>
void multiply_scaled_tile(const Product& product, const Region& tile, int64_t first_depth,
                          const TileProduct& whole, Lookahead& lookahead) {
  constexpr int64_t kBlockWords = kScaleBlock / kPerWord<Sum>;
  alignas(kCacheLineBytes) float block_sums[kTileRows * kTileColumns];
  const int64_t stride = stride_of(tile);
  for (int64_t i = 0; whole.earlier != whole.sums && i < tile.rows * stride; i += kLanes) {
    store(whole.sums + i, whole.earlier ? load(whole.earlier + i) : Vector{});
  }
  const Microkernel multiply = microkernel_of<Sum>(tile);
  for (int64_t word = 0; word < whole.words; word += kBlockWords) {
    multiply({.a = whole.a + word,
              .a_stride = whole.a_stride,
              .b = whole.b + word * kTileColumns,
              .words = smaller(kBlockWords, whole.words - word),
              .earlier = nullptr,
              .sums = block_sums,
              .sums_stride = stride},
             lookahead);
    add_scaled_block(product, tile, first_depth + word * kPerWord<Sum>, block_sums, whole.sums,
                     stride);
  }
}

template <class Sum>
void multiply_strip(const Product& product, const Block& block, const StripProduct& strip,
                    Lookahead& lookahead) {
  alignas(kCacheLineBytes) float final_sums[kTileRows * kTileColumns];
  const Region& region = strip.region;
  const MatrixRef& out = product.out;
  const bool stores_in_place = only_copies(product) && !block.partial &&
                               !product.has_block_scales &&
                               (!kHasMatrixUnit || region.rows % kLanes == 0);
  const ResultPrefetcher prefetcher(out, region);
  Region tile = region;
  for (int64_t column = 0; column < region.columns; column += kTileColumns) {
    tile.column = region.column + column;
    tile.columns = smaller<int64_t>(kTileColumns, region.columns - column);
    float* const kept = strip.kept_sums + column * kTileRows;
    TileProduct step = {.a = strip.a.data,
                        .a_stride = strip.a.stride,
                        .b = strip.b.at(column, 0),
                        .words = strip.words,
                        .earlier = strip.is_first_step ? nullptr : kept,
                        .sums = kept,
                        .sums_stride = stride_of(tile)};
    if (strip.is_last_step) {
      if (!block.partial) prefetcher.fetch(column, tile.columns);
      step.sums = final_sums;
      if (stores_in_place && tile.columns == stride_of(tile)) {
        step.sums = tile.corner_in<float>(out);
        step.sums_stride = out.row_stride;
      }
    }
    if (product.has_block_scales) {
      multiply_scaled_tile<Sum>(product, tile, strip.first_depth, step, lookahead);
    } else {
      microkernel_of<Sum>(tile)(step, lookahead);
    }
    if (step.sums == final_sums) deliver(product, block, tile, final_sums);
  }
}

template <class Sum>
void multiply_packed_block(const Product& product, const Block& block) {
  const Region& region = block.region;
  const Operand a = rows_of_a(product, block);
  const Operand b = columns_of_b(product, block);
  const int64_t step_words =
      words_per_step(product, ceil_div(block.depth, kPerWord<Sum>), kPerWord<Sum>);
  const int64_t step = step_words * kPerWord<Sum>;
  const int64_t panels = ceil_div(region.columns, kTileColumns);
  const int64_t width = panels * kTileColumns;
  const int64_t rows_per_pack = a.runs_along_depth() ? kTileRows : kTransposedRows;
  const bool fetches_b_ahead = product.m <= kFewRows && product.m < product.n;

  const int64_t a_size = rows_per_pack * kStripStride;
  const int64_t panel_size = PackedPanels::stride_for(step_words);
  const int64_t b_size = is_b_ready<Sum>(product) ? 0 : panels * panel_size;
  const int64_t sums_size = block.depth > step ? round_up(region.rows, kTileRows) * width : 0;
  float* const memory = scratch(Scratch::task, a_size + b_size + sums_size);
  float* const kept_sums = memory + a_size + b_size;
#if defined(CKT_CPU_AMX_BF16)
  const amx::Tiles tiles;
#endif

  // An empty K takes one step too, for the epilogue.
  for (int64_t depth = 0; depth == 0 || depth < block.depth; depth += step) {
    const int64_t words = ceil_div(smaller(step, block.depth - depth), kPerWord<Sum>);
    const int64_t lookaheads_per_strip = panels * (words / kWordsPerLookahead);
    const bool is_last_step = depth + step >= block.depth;
    const PackedPanels packed_b = prepare_columns<Sum>(
        product, b.part(0, region.columns, depth, step), {memory + a_size, panel_size});
    Lookahead lookahead;
    if (fetches_b_ahead && !is_last_step) {
      const Operand next = b.part(0, region.columns, depth + step, step);
      lookahead = Lookahead(product.is_preshuffled() ? next.panels_as_lines() : next,
                            lookaheads_per_strip * ceil_div(region.rows, kTileRows));
    }
    for (int64_t first = 0; first < region.rows; first += rows_per_pack) {
      const Strip strip = prepare_rows<Sum>(a.part(first, rows_per_pack, depth, step), memory);
      const int64_t end = smaller(first + rows_per_pack, region.rows);
      if (!fetches_b_ahead && end < region.rows) {
        lookahead = Lookahead(a.part(end, rows_per_pack, depth, step),
                              lookaheads_per_strip * (rows_per_pack / kTileRows));
      }
      for (int64_t row = first; row < end; row += kTileRows) {
        multiply_strip<Sum>(product, block,
                            {.region = region.part(row, kTileRows, 0, region.columns),
                             .a = {strip.data + (row - first) * strip.stride, strip.stride},
                             .b = packed_b,
                             .first_depth = block.first_depth + depth,
                             .words = words,
                             .kept_sums = kept_sums + (sums_size > 0 ? row * width : 0),
                             .is_first_step = depth == 0,
                             .is_last_step = is_last_step},
                            lookahead);
      }
    }
  }
}

inline void multiply_packed(const Product& product, const Block& block) {
  with_sum_type(product.a.dtype,
                [&]<class Sum>(Sum) { multiply_packed_block<Sum>(product, block); });
}

inline BlockRule packed_rule(const Product& product, int64_t depth) {
  constexpr int64_t kMostColumns = 1024;
  // Copying a word of a dense A takes as long as adding a word's product to this many sums.
  constexpr int64_t kCopyCost = kHasMatrixUnit ? 4 * kLanes : kLanes;
  const int64_t per_word = product.a.dtype == DType::int8 ? kPerWord<int32_t> : kPerWord<float>;
  const int64_t step = words_per_step(product, ceil_div(depth, per_word), per_word);
  const int64_t tile = larger<int64_t>(kTileColumns, product.panels.columns);
  const int64_t fitting = larger(words_in_block_of_b() / step, tile);
  const int64_t columns = smaller(smaller(fitting, kMostColumns), round_up(product.n, tile));
  const int64_t rows = depth > step * per_word ? kMostBlockSums / columns : product.m + kTileRows;
  const int64_t a_cost = product.a.column_stride == 1 ? kCopyCost : 2 * kCopyCost;
  return {.rows = {.tile = kTileRows, .most = rows, .fetch_cost = a_cost},
          .columns = {.tile = tile, .most = columns, .fetch_cost = 2 * kCopyCost}};
}

inline constexpr double kLeastWorkOfThread = kHasMatrixUnit ? 12e4 : 3e4;
inline constexpr GemmKernel kPackedKernel = {true,        kLanes,          kLeastWorkOfThread,
                                             packed_rule, multiply_packed, finish};

}  // namespace ckt::cpu::CKT_CPU_ISA
