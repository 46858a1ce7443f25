// Forward and backward data as GEMM. For each chunk, a task copies the source pixels of its box to
// a patch, with the taps along x side by side. The taps along y read that patch in place.
#pragma once

#include "ckt/cpu/amx.hpp"
#include "ckt/cpu/conv/filters.hpp"
#include "ckt/cpu/conv/result.hpp"
#include "ckt/cpu/support.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {

inline constexpr int kMostChunkWords = kMostWords / 2;
// A constant, and an odd number of cache lines, as in GEMM's strips.
inline constexpr int kPatchStride = kMostChunkWords + kCacheLineFloats;

// The sum of `taps` products. Each one's B follows the last one's, and its A is `a_step` further
// on.
struct TapProducts : TileProduct {
  int64_t taps;
  int64_t a_step;
};

using TapKernel = void (*)(const TapProducts&, Lookahead&);

#if defined(CKT_CPU_AMX_BF16)
template <bool kIsTall, bool kIsWide>
void multiply_taps(const TapProducts& products, Lookahead& shared_lookahead) {
  const TapProducts own = products;
  Lookahead lookahead = shared_lookahead;
  amx::start_tile<kIsTall, kIsWide>(own.earlier);
  for (int64_t tap = 0; tap < own.taps; ++tap) {
    amx::multiply_words<float, kIsTall, kIsWide>(own.a + tap * own.a_step, kPatchStride,
                                                 own.b + tap * own.words * kTileColumns, own.words,
                                                 lookahead);
  }
  shared_lookahead = lookahead;
  amx::store_sums<kIsTall, kIsWide>(own.sums, own.sums_stride);
}

CKT_INLINE TapKernel tap_kernel_for(int64_t rows, int64_t vectors) {
  if (rows > kLanes) return vectors > 1 ? multiply_taps<true, true> : multiply_taps<true, false>;
  return vectors > 1 ? multiply_taps<false, true> : multiply_taps<false, false>;
}
#else
template <int kRows, int kVectors>
void multiply_taps(const TapProducts& products, Lookahead& lookahead) {
  constexpr int kPrefetchedFloats = kPrefetchesB ? kVectors * kLanes : 0;
  Vector sums[kRows][kVectors];
  clear_sums(sums);
  const float* b = products.b;
  for (int64_t tap = 0; tap < products.taps; ++tap) {
    lookahead.advance();
    const float* a = products.a + tap * products.a_step;
    const float* const end = a + products.words;
#pragma GCC unroll 1
    for (; a != end; ++a, b += kTileColumns) {
      CKT_CPU_UNROLL
      for (int j = 0; j < kPrefetchedFloats; j += kCacheLineFloats) {
        __builtin_prefetch(b + kWordsAhead * kTileColumns + j);
      }
      multiply_word(a, kPatchStride, b, sums);
    }
  }
  store_sums(products, sums);
}

template <int... kShape>
CKT_INLINE TapKernel tap_kernel_of_shape(int64_t shape, std::integer_sequence<int, kShape...>) {
  static constexpr TapKernel kKernels[] = {
      multiply_taps<kShape / kTileVectors + 1, kShape % kTileVectors + 1>...};
  return kKernels[shape];
}

CKT_INLINE TapKernel tap_kernel_for(int64_t rows, int64_t vectors) {
  return tap_kernel_of_shape((rows - 1) * kTileVectors + vectors - 1,
                             std::make_integer_sequence<int, kTileRows * kTileVectors>{});
}
#endif

// A tile of very few rows would wait on its own sums, so the last two share the rest.
CKT_INLINE int64_t rows_of_next_tile(int64_t left) {
  if (left <= kTileRows) return left;
  return kHasMatrixUnit || left >= 2 * kTileRows ? kTileRows : left / 2;
}

inline void fill_patch(const ImageTask& task, const Chunk& chunk, float* patch, float* staging) {
  const Box& box = task.box;
  const PatchLines lines(task.phase.y, chunk, box);
  for (int64_t slab = 0; slab < box.slabs; ++slab) {
    for (int64_t line = 0; line < lines.count; ++line) {
      const SourceLine source = line_of(task.view, task.phase, box.slab + slab, chunk.z_tap,
                                        box.y + lines.position_of(line), chunk.y_tap,
                                        task.columns.group, chunk.channel, chunk.channels);
      float* const rows = patch + (line * box.slabs + slab) * box.width * kPatchStride;
      unfold_line(task.view, task.phase.x, chunk, source, box.x, box.width, {rows, kPatchStride},
                  staging);
    }
  }
}

// One chunk of one panel, for all the pixels. With a `result`, these are the last of their sums.
inline void multiply_panel(TapProducts products, int64_t pixels, const Columns& columns,
                           const ResultPixels* result, Lookahead& lookahead) {
  constexpr int64_t kLeastFinished = 32;
  float* const sums = products.sums;
  const int64_t stride = products.sums_stride;
  for (int64_t done = 0, finished = 0; done < pixels;) {
    const int64_t rows = rows_of_next_tile(pixels - done);
    if (result) result->fetch(done, done + rows, columns);
    tap_kernel_for(rows, stride / kLanes)(products, lookahead);
    done += rows;
    products.a += rows * kPatchStride;
    products.sums += rows * stride;
    if (products.earlier) products.earlier = products.sums;
    if (result && (done == pixels || done - finished >= kLeastFinished)) {
      // Whole vectors of pixels, for a result that is transposed.
      const int64_t end = done == pixels ? done : done - done % result->run() % kLanes;
      result->finish(finished, end, columns, sums);
      finished = end;
    }
  }
}

// The words that a chunk has of one panel, for the Lookahead.
CKT_INLINE Operand packed_part(const ImageTask& task, const Chunk& chunk, int64_t column) {
  const PackedPanels panels = panels_of(task.filters, task.columns.group, chunk);
  return {reinterpret_cast<const char*>(panels.at(task.columns.first + column, 0)),
          0,
          1,
          1,
          int64_t{chunk.y_taps} * round_up(chunk.words, kWordUnit) * kTileColumns,
          DType::fp32,
          sizeof(float)};
}

inline void convolve_packed(const ImageTask& task) {
  const Box& box = task.box;
  const int64_t pixels = box.pixels(), line_pixels = box.slabs * box.width;
  int64_t most_lines = 0;
  for (int64_t i = 0; i < task.chunk_count; ++i) {
    most_lines = larger(most_lines, PatchLines(task.phase.y, task.chunks[i], box).count);
  }
  // The matrix unit reads and writes whole tiles.
  const int64_t patch_size = (most_lines * line_pixels + kLanes) * kPatchStride;
  const int64_t kept_rows = round_up(pixels, kLanes);
  const int64_t kept_columns =
      round_up(task.chunk_count > 1 ? task.columns.count : 1, kTileColumns);
  const Workspace memory(Scratch::task, patch_size + kStagingWords + kept_rows * kept_columns);
  float* const patch = memory.data();
  float* const staging = patch + patch_size;
  float* const sums = staging + kStagingWords;
  const ResultPixels result(task.view, task.phase, box);
  const auto columns_from = [&](int64_t column) {
    return Columns{task.columns.group, task.columns.first + column,
                   smaller<int64_t>(kTileColumns, task.columns.count - column)};
  };

  for (int64_t j = 0; task.chunk_count == 0 && j < task.columns.count; j += kTileColumns) {
    clear_rows({sums, kTileColumns}, 0, pixels, kTileColumns);
    result.finish(0, pixels, columns_from(j), sums);
  }
#if defined(CKT_CPU_AMX_BF16)
  const amx::Tiles tiles;
#endif
  for (int64_t i = 0; i < task.chunk_count; ++i) {
    const Chunk& chunk = task.chunks[i];
    const bool is_last = i + 1 == task.chunk_count;
    const int64_t words = round_up(chunk.words, kWordUnit);
    const int64_t lookaheads =
        ceil_div(pixels, kTileRows) * chunk.y_taps * (kHasMatrixUnit ? words / kLanes : 1);
    fill_patch(task, chunk, patch, staging);
    for (int64_t j = 0; j < task.columns.count; j += kTileColumns) {
      const Columns columns = columns_from(j);
      Lookahead lookahead;
      if (j + kTileColumns < task.columns.count) {
        lookahead = Lookahead(packed_part(task, chunk, j + kTileColumns), lookaheads);
      } else if (!is_last) {
        lookahead = Lookahead(packed_part(task, task.chunks[i + 1], 0), lookaheads);
      }
      float* const kept = task.chunk_count > 1 ? sums + j * kept_rows : sums;
      const TileProduct first = {
          .a = patch,
          .a_stride = kPatchStride,
          .b = panels_of(task.filters, columns.group, chunk).at(columns.first, 0),
          .words = words,
          .earlier = i > 0 ? kept : nullptr,
          .sums = kept,
          .sums_stride = round_up(columns.count, kLanes)};
      const int64_t a_step = PatchLines(task.phase.y, chunk, box).per_tap * line_pixels;
      multiply_panel({first, chunk.y_taps, a_step * kPatchStride}, pixels, columns,
                     is_last ? &result : nullptr, lookahead);
    }
  }
}

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
