// Forward and backward data as GEMM. For each chunk, a task copies the source pixels of its box to
// a patch, with the taps along x side by side. The taps along y read that patch in place.
#pragma once

#include "ckt/cpu/conv/filters.hpp"
#include "ckt/cpu/conv/folded_taps.hpp"
#include "ckt/cpu/conv/patch.hpp"
#include "ckt/cpu/conv/result.hpp"
#include "ckt/cpu/conv/tile.hpp"
#include "ckt/cpu/support.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {

// One chunk of one panel, for all the pixels. With a `result`, these are the last of their sums.
inline void multiply_panel(TapProducts products, int64_t pixels, const Columns& columns,
                           const ResultPixels* result, Ahead& ahead) {
  constexpr int64_t kLeastFinished = 32;
  float* const sums = products.sums;
  const int64_t vectors = ceil_div(columns.count, kLanes);
  const bool stores_in_place =
      result && result->only_copies() && result->run() == pixels && columns.count % kLanes == 0;
  if (stores_in_place) {
    const PackedRows rows = result->rows_from(0, columns);
    products.sums = rows.data;
    products.sums_stride = rows.stride;
  }
  for (int64_t done = 0, finished = 0; done < pixels;) {
    const int64_t rows = rows_of_next_tile(pixels - done);
    if (result) result->fetch(done, done + rows, columns);
    tap_kernel_for(rows, vectors)(products, ahead);
    done += rows;
    products.a += rows * kPatchStride;
    products.sums += rows * products.sums_stride;
    if (products.earlier) products.earlier += rows * vectors * kLanes;
    if (result && !stores_in_place && (done == pixels || done - finished >= kLeastFinished)) {
      // Whole vectors of pixels, for a result that is transposed.
      const int64_t end = done == pixels ? done : done - done % result->run() % kLanes;
      result->finish(finished, end, columns, sums + finished * products.sums_stride);
      finished = end;
    }
  }
}

CKT_INLINE Columns tile_of(const Columns& columns, int64_t column) {
  return {columns.group, columns.first + column,
          smaller<int64_t>(kTileColumns, columns.count - column)};
}

class BoxSums {
 public:
  explicit BoxSums(const ImageTask& task)
      : task_(task),
        box_(multiplied_box(task.view, task.box)),
        result_(task.view, task.phase, task.box),
        rows_(round_up(box_.pixels(), kLanes)),
        width_(round_up(task.columns.count, kTileColumns)),
        memory_(Scratch::task, place(nullptr)) {
    place(memory_.data());
  }

  bool are_empty() const { return task_.chunk_count == 0 || box_.width == 0; }

  void write_empty() const {
    if (task_.view.folds_taps) return fold();
    for (int64_t j = 0; j < task_.columns.count; j += kTileColumns) {
      clear_rows({kept_, kTileColumns}, 0, rows_, kTileColumns);
      result_.finish(0, box_.pixels(), tile_of(task_.columns, j), kept_);
    }
  }

  void add(const Chunk& chunk) {
    const ConvView& view = task_.view;
    const Chunk* const next = &chunk + 1 < task_.chunks + task_.chunk_count ? &chunk + 1 : nullptr;
    unfold(chunk);
    const int64_t advances =
        ceil_div(box_.pixels(), kTileRows) * advances_of(chunk.y_taps, chunk.words);
    ahead_.images.clear();
    if (next) {
      add_patch(ahead_.images, view, task_.phase, *next, box_, task_.columns.group);
    } else {
      add_patch(ahead_.images, view, task_.phase, *task_.chunks,
                multiplied_box(view, task_.next_box), task_.next_columns.group);
    }
    ahead_.images.spread_over(advances * width_ / kTileColumns);

    for (int64_t j = 0; j < task_.columns.count; j += kTileColumns) {
      ahead_.filters.clear();
      if (j + kTileColumns < task_.columns.count) {
        fetch_filters(chunk, tile_of(task_.columns, j + kTileColumns));
      } else if (next || task_.next_box.pixels() > 0) {
        fetch_filters(next ? *next : *task_.chunks,
                      tile_of(next ? task_.columns : task_.next_columns, 0));
      }
      ahead_.filters.spread_over(advances);
      multiply(chunk, j, !next);
    }
    if (!next && view.folds_taps) fold();
  }

 private:
  void unfold(const Chunk& chunk) const {
    const ConvView& view = task_.view;
    if (chunk.stacked > 1) {
      unfold_stacked(view, task_.phase, chunk, box_, task_.columns.group, {patch_, kPatchStride},
                     staging_);
      if (chunk.words % kWordUnit != 0)
        clear_rows({patch_ + chunk.words, kPatchStride}, 0, box_.pixels(), 1);
      return;
    }
    for_each_line(view, task_.phase, chunk, box_, task_.columns.group,
                  [&](const SourceLine& line, int64_t index) {
                    unfold_line(view, task_.phase.x, chunk, line, box_.x, box_.width,
                                {patch_ + index * box_.width * kPatchStride, kPatchStride},
                                staging_);
                  });
  }

  void fold() const {
    fold_taps(task_.view, task_.box, task_.columns.group, {of_taps_, width_}, result_, patch_);
  }

  // Divides the memory, and says how much is needed.
  int64_t place(float* memory) {
    int64_t lines = 0, panel = 0;
    for (int64_t i = 0; i < task_.chunk_count; ++i) {
      lines = larger(lines, PatchLines(task_.phase.y, task_.chunks[i], box_).count);
      panel = larger(panel, panel_size(task_.chunks[i]));
    }
    Places places{memory};
    // The matrix unit reads and writes whole tiles.
    const int64_t patch = (lines * box_.slabs * box_.width + kLanes) * kPatchStride;
    patch_ = places.take(larger(patch, task_.box.pixels() * kLanes));
    staging_ = places.take(kStagingWords);
    panel_ = places.take(task_.filters.data ? 0 : panel);
    of_taps_ = places.take(task_.view.folds_taps ? rows_ * width_ + kLanes : 0);
    kept_ = places.take(rows_ * (task_.chunk_count > 1 ? width_ : kTileColumns));
    return places.used;
  }

  void fetch_filters(const Chunk& chunk, const Columns& columns) {
    if (!task_.filters.data)
      return add_chunk(ahead_.filters, task_.view, task_.phase, chunk, columns);
    ahead_.filters.add({reinterpret_cast<const char*>(panel_of(task_.filters, chunk, columns)), 0,
                        1, 1, panel_size(chunk), DType::fp32, sizeof(float)});
  }

  void multiply(const Chunk& chunk, int64_t column, bool is_last) {
    const Columns columns = tile_of(task_.columns, column);
    if (!task_.filters.data) pack_chunk(task_.view, task_.phase, chunk, columns, {panel_, 0});
    float* const kept = task_.chunk_count > 1 ? kept_ + column * rows_ : kept_;
    const bool folds = is_last && task_.view.folds_taps;
    const TileProduct first = {
        .a = patch_,
        .a_stride = kPatchStride,
        .b = task_.filters.data ? panel_of(task_.filters, chunk, columns) : panel_,
        .words = round_up(chunk.words, kWordUnit),
        .earlier = &chunk == task_.chunks ? nullptr : kept,
        .sums = folds ? of_taps_ + column : kept,
        .sums_stride = folds ? width_ : round_up(columns.count, kLanes)};
    const int64_t a_step = PatchLines(task_.phase.y, chunk, box_).per_tap * box_.slabs * box_.width;
    multiply_panel({first, chunk.y_taps, a_step * kPatchStride}, box_.pixels(), columns,
                   is_last && !folds ? &result_ : nullptr, ahead_);
  }

  const ImageTask& task_;
  const Box box_;
  const ResultPixels result_;
  // Of the sums, in whole tiles.
  const int64_t rows_;
  const int64_t width_;
  float* patch_;
  float* staging_;
  float* panel_;
  float* of_taps_;  // Finished sums that are still to be folded.
  float* kept_;     // The sums between chunks, panel after panel.
  const Workspace memory_;
  Ahead ahead_;
};

inline void convolve_packed(const ImageTask& task) {
  BoxSums sums(task);
  if (sums.are_empty()) return sums.write_empty();
#if defined(CKT_CPU_AMX_BF16)
  const amx::Tiles tiles;
#endif
  for (int64_t i = 0; i < task.chunk_count; ++i) sums.add(task.chunks[i]);
}

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
