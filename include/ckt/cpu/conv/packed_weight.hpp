// Backward weight as GEMM, whose depth is a box's pixels. A is dy, with a row for each filter. B is
// the patch of a chunk, in panels that each of its taps along y reads from another word on.
#pragma once

#include "ckt/cpu/amx.hpp"
#include "ckt/cpu/conv/result.hpp"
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

  void add(const Box& box, bool is_first, bool is_last) {
    // No word has pixels of two lines.
    const int64_t line_words = box.slabs * ceil_div(box.width, kPer);
    const int64_t words = box.height * line_words;
    const PatchLines lines(task_.phase.y, chunk_, box);
    pack_source(box, lines);
    pack_gradients(box, words);
    // The last tap first, as the matrix unit needs zeros where the next tap's last words are.
    for (int64_t tap = chunk_.y_taps - 1; tap >= 0; --tap) {
      const PackedPanels b = {panels_ + tap * lines.per_tap * line_words * kTileColumns,
                              panel_stride_};
      if (kHasMatrixUnit) b.pad_depth(columns_, words);
      for (int64_t row = 0; row < task_.columns.count; row += kTileRows) {
        const int64_t rows = smaller<int64_t>(kTileRows, task_.columns.count - row);
        for (int64_t column = 0; column < columns_; column += kTileColumns) {
          const int64_t vectors =
              ceil_div(smaller<int64_t>(kTileColumns, columns_ - column), kLanes);
          float* const kept = kept_ + (tap * rows_ + row) * width_ + column * kTileRows;
          Lookahead lookahead;
          microkernel_of_set<float>(rows, vectors)(
              {.a = gradients_ + row * kStripStride,
               .a_stride = kStripStride,
               .b = b.at(column, 0),
               .words = words,
               .earlier = is_first ? nullptr : kept,
               .sums = is_last ? strip_ + column : kept,
               .sums_stride = is_last ? width_ : vectors * kLanes},
              lookahead);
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
    int64_t used = 0;
    const auto take = [&](int64_t count) {
      float* const first = memory ? memory + used : nullptr;
      used += round_up(count, kCacheLineFloats);
      return first;
    };
    panels_ = take(width_ / kTileColumns * panel_stride_);
    gradients_ = take(rows_ * kStripStride);
    kept_ = take(chunk_.y_taps * rows_ * width_);
    strip_ = take(kTileRows * width_);
    unfolded_ = take(task_.grid.whole.width * row_stride_);
    staging_ = take(kStagingWords);
    return used;
  }

  void pack_source(const Box& box, const PatchLines& lines) const {
    const ConvView& view = task_.view;
    const PhaseAxis& axis = task_.phase.x;
    const int64_t first = axis.source_of(box.x, chunk_.x_tap);
    const bool needs_no_unfolding = chunk_.x_taps == 1 && first >= 0 &&
                                    first + (box.width - 1) * axis.step < view.source_lengths[2] &&
                                    (axis.step == 1 || view.source.channel_stride == 1);
    // Whole vectors, which unfold_line() has padded.
    const Operand unfolded = {reinterpret_cast<const char*>(unfolded_),
                              1,
                              row_stride_ * kPer,
                              round_up(columns_, kLanes),
                              box.width,
                              kMultipliesBf16 ? DType::bf16 : DType::fp32,
                              sizeof(float) / kPer};
    for (int64_t slab = 0; slab < box.slabs; ++slab) {
      for (int64_t line = 0; line < lines.count; ++line) {
        const SourceLine source = line_of(view, task_.phase, box.slab + slab, chunk_.z_tap,
                                          box.y + lines.position_of(line), chunk_.y_tap,
                                          task_.columns.group, chunk_.channel, chunk_.channels);
        const int64_t word = (line * box.slabs + slab) * ceil_div(box.width, kPer);
        const PackedPanels target = {panels_ + word * kTileColumns, panel_stride_};
        if (source.data && needs_no_unfolding) {
          pack_words(turned(pixels_of(view, source, first, axis.step, box.width)), target);
        } else {
          unfold_line(view, axis, chunk_, source, box.x, box.width, {unfolded_, row_stride_},
                      staging_);
          pack_words(unfolded, target);
        }
      }
    }
  }

  void pack_gradients(const Box& box, int64_t words) const {
    const ResultPixels dy(task_.view, task_.phase, box);
    const int64_t run = box.width % kPer == 0 ? dy.run() : box.width;
    for (int64_t pixel = 0, word = 0; word < words; pixel += run, word += ceil_div(run, kPer)) {
      pack_words(turned(dy.part(pixel, run, task_.columns)),
                 PackedRows{gradients_ + word, kStripStride});
    }
    if (kHasMatrixUnit) clear_rows({gradients_ + words, kStripStride}, 0, task_.columns.count, 1);
  }

  void store_strip(int64_t tap, int64_t row, int64_t rows) const {
    const ImageRef& target = task_.target;
    const int64_t y_tap = chunk_.y_tap + tap * task_.phase.y.period;
    const int64_t corner = task_.columns.group * target.group_stride +
                           (task_.columns.first + row) * target.entry_stride +
                           chunk_.channel * target.channel_stride +
                           task_.phase.offset_in(target, chunk_.z_tap, y_tap, chunk_.x_tap);
    const int64_t pitch = round_up(chunk_.channels, kPer);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t x = 0; x < chunk_.x_taps; ++x) {
        round_into(target, task_.target_dtype,
                   corner + i * target.entry_stride + x * target.axis_strides[2],
                   target.channel_stride, strip_ + i * width_ + x * pitch, chunk_.channels);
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
};

// A box has at most kMostWords words.
inline void sum_weights_packed(const WeightTask& task) {
  WeightSums sums(task);
#if defined(CKT_CPU_AMX_BF16)
  const amx::Tiles tiles;
#endif
  for (int64_t index = task.first_box; index < task.end_box; ++index) {
    sums.add(task.grid.box(task.view, task.phase, index), index == task.first_box,
             index + 1 == task.end_box);
  }
}

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
