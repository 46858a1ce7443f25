// Backward weight as GEMM, whose depth is a box's pixels. A is dy, with a row for each filter. B is
// the patch of a chunk, in panels that each of its taps along y reads from another word on.
#pragma once

#include "ckt/cpu/conv/patch.hpp"
#include "ckt/cpu/conv/result.hpp"
#include "ckt/cpu/conv/tile.hpp"
#include "ckt/cpu/support.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {

CKT_INLINE Operand turned(const Operand& operand) {
  return {operand.data,  operand.depth_stride, operand.line_stride, operand.depth,
          operand.lines, operand.dtype,        operand.size};
}

class WeightSums {
 public:
  explicit WeightSums(const WeightTask& task)
      : task_(task),
        chunk_(*task.chunk),
        columns_(int64_t{chunk_.words} * kPer),
        width_(round_up(columns_, kTileColumns)),
        rows_(round_up(task.columns.count, kTileRows)),
        row_stride_(round_up(chunk_.words, kCacheLineFloats) + kCacheLineFloats),
        panel_stride_(PackedPanels::stride_for(most_words_of_panel() + kLanes)),
        memory_(Scratch::task, place(nullptr)) {
    place(memory_.data());
  }

  void add(int64_t index) {
    const Box box = task_.grid.box(task_.view, task_.phase, index);
    const bool is_first = index == task_.first_box, is_last = index + 1 == task_.end_box;
    // No word has pixels of two lines.
    const int64_t line_words = box.slabs * ceil_div(box.width, kPer);
    const int64_t words = box.height * line_words;
    const PatchLines lines(task_.phase.y, chunk_, box);
    pack_source(box);
    pack_gradients(box, words);
    ahead_.images.clear();
    if (!is_last) {
      const Box next = task_.grid.box(task_.view, task_.phase, index + 1);
      add_patch(ahead_.images, task_.view, task_.phase, chunk_, next, task_.columns.group);
      ResultPixels(task_.view, task_.phase, next)
          .add_to(ahead_.images, next.pixels(), task_.columns);
    }
    const int64_t tiles = rows_ / kTileRows * (width_ / kTileColumns);
    ahead_.images.spread_over(tiles * advances_of(chunk_.y_taps, words));
    // The last tap first, as the matrix unit needs zeros where the next tap's last words are.
    for (int64_t tap = chunk_.y_taps - 1; tap >= 0; --tap) {
      const PackedPanels b = {panels_ + tap * lines.per_tap * line_words * kTileColumns,
                              panel_stride_};
      if (kHasMatrixUnit) b.pad_depth(columns_, words);
      for (int64_t row = 0, rows; row < task_.columns.count; row += rows) {
        rows = rows_of_next_tile(task_.columns.count - row);
        for (int64_t column = 0; column < columns_; column += kTileColumns) {
          const int64_t vectors =
              ceil_div(smaller<int64_t>(kTileColumns, columns_ - column), kLanes);
          float* const kept =
              kept_ + (tap * rows_ + row) * width_ + column * (kHasMatrixUnit ? kTileRows : rows);
          const TileProduct product = {.a = gradients_ + row * kPatchStride,
                                       .a_stride = kPatchStride,
                                       .b = b.at(column, 0),
                                       .words = words,
                                       .earlier = is_first ? nullptr : kept,
                                       .sums = is_last ? strip_ + column : kept,
                                       .sums_stride = is_last ? width_ : vectors * kLanes};
          tap_kernel_for(rows, vectors)({product, 1, 0}, ahead_);
        }
        if (is_last) store_strip(tap, row, rows);
      }
    }
  }

 private:
  int64_t most_words_of_panel() const {
    const Box& box = task_.grid.whole;
    return PatchLines(task_.phase.y, chunk_, box).count * box.slabs * ceil_div(box.width, kPer);
  }

  // Divides the memory, and says how much is needed.
  int64_t place(float* memory) {
    Places places{memory};
    panels_ = places.take(width_ / kTileColumns * panel_stride_);
    gradients_ = places.take(rows_ * kPatchStride);
    kept_ = places.take(chunk_.y_taps * rows_ * width_);
    strip_ = places.take(kTileRows * width_);
    const Box& box = task_.grid.whole;
    unfolded_ = places.take((chunk_.stacked > 1 ? box.pixels() : box.width) * row_stride_);
    staging_ = places.take(kStagingWords);
    return places.used;
  }

  void pack_source(const Box& box) const {
    const ConvView& view = task_.view;
    const PhaseAxis& axis = task_.phase.x;
    const int64_t first = axis.source_of(box.x, chunk_.x_tap);
    const bool needs_no_unfolding = chunk_.x_taps == 1 && first >= 0 &&
                                    first + (box.width - 1) * axis.step < view.source_lengths[2] &&
                                    (axis.step == 1 || view.source.channel_stride == 1);
    // Whole vectors, which unfold_line() has padded.
    Operand unfolded = {reinterpret_cast<const char*>(unfolded_),
                        1,
                        row_stride_ * kPer,
                        round_up(columns_, kLanes),
                        box.width,
                        kMultipliesBf16 ? DType::bf16 : DType::fp32,
                        sizeof(float) / kPer};
    if (chunk_.stacked > 1) {
      const PackedRows rows = {unfolded_, row_stride_};
      unfold_stacked(view, task_.phase, chunk_, box, task_.columns.group, rows, staging_);
      clear_rows({rows.at(0, chunk_.words), row_stride_}, 0, box.pixels(), 1);
      for (int64_t line = 0; line < box.slabs * box.height; ++line) {
        unfolded.data = reinterpret_cast<const char*>(rows.at(line * box.width, 0));
        pack_words(unfolded, PackedPanels{panels_ + line * ceil_div(box.width, kPer) * kTileColumns,
                                          panel_stride_});
      }
      return;
    }
    const auto pack_line = [&](const SourceLine& line, int64_t index) {
      const int64_t word = index * ceil_div(box.width, kPer);
      const PackedPanels target = {panels_ + word * kTileColumns, panel_stride_};
      if (line.data && needs_no_unfolding) {
        return pack_words(turned(pixels_of(view, line, first, axis.step, box.width)), target);
      }
      unfold_line(view, axis, chunk_, line, box.x, box.width, {unfolded_, row_stride_}, staging_);
      pack_words(unfolded, target);
    };
    for_each_line(view, task_.phase, chunk_, box, task_.columns.group, pack_line);
  }

  void pack_gradients(const Box& box, int64_t words) const {
    const ResultPixels dy(task_.view, task_.phase, box);
    const int64_t run = box.width % kPer == 0 ? dy.run() : box.width;
    for (int64_t pixel = 0, word = 0; word < words; pixel += run, word += ceil_div(run, kPer)) {
      pack_words(turned(dy.part(pixel, run, task_.columns)),
                 PackedRows{gradients_ + word, kPatchStride});
    }
    if (kHasMatrixUnit) clear_rows({gradients_ + words, kPatchStride}, 0, task_.columns.count, 1);
  }

  void store_strip(int64_t tap, int64_t row, int64_t rows) const {
    const ImageRef& target = task_.target;
    const int64_t y_tap = chunk_.y_tap_of(tap, task_.phase.y.period);
    const int64_t corner = task_.columns.group * target.group_stride +
                           (task_.columns.first + row) * target.entry_stride +
                           chunk_.channel * target.channel_stride +
                           task_.phase.offset_in(target, chunk_.z_tap, y_tap, chunk_.x_tap);
    const int64_t pitch = round_up(chunk_.channels, kPer);
    // Taps along x join the channels where the strides allow.
    const bool follow_on =
        pitch == chunk_.channels && target.axis_strides[2] == pitch * target.channel_stride;
    const int64_t joined = follow_on ? chunk_.x_taps : 1;
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t y = 0; y < chunk_.stacked; ++y) {
        const int64_t line = corner + i * target.entry_stride + y * target.axis_strides[1];
        for (int64_t x = 0; x < chunk_.x_taps; x += joined) {
          round_into(target, task_.target_dtype, line + x * target.axis_strides[2],
                     target.channel_stride, strip_ + i * width_ + (y * chunk_.x_taps + x) * pitch,
                     joined * chunk_.channels);
        }
      }
    }
  }

  const WeightTask& task_;
  const Chunk& chunk_;
  // Of one tap along y, and the same in whole tiles.
  const int64_t columns_;
  const int64_t width_;
  const int64_t rows_;
  const int64_t row_stride_;  // Of `unfolded_`.
  const int64_t panel_stride_;
  float* panels_;
  float* gradients_;
  float* kept_;   // The sums between boxes, tile after tile.
  float* strip_;  // Finished sums, in rows.
  float* unfolded_;
  float* staging_;
  const Workspace memory_;
  Ahead ahead_;
};

// A box has at most kMostChunkWords words.
inline void sum_weights_packed(const WeightTask& task) {
  WeightSums sums(task);
#if defined(CKT_CPU_AMX_BF16)
  const amx::Tiles tiles;
#endif
  for (int64_t index = task.first_box; index < task.end_box; ++index) sums.add(index);
}

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
