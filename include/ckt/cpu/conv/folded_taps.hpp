// Backward data of a stem, whose few channels would leave the vectors mostly empty. The product has
// a row for each of dy's pixels along x, and a column for each channel of each tap there.
#pragma once

#include "ckt/cpu/conv/result.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {

static_assert(kMostFoldedChannels <= kLanes);

// The product's rows for a box of the result. With folded taps, it may have none.
CKT_INLINE Box multiplied_box(const ConvView& view, Box box) {
  if (!view.folds_taps || box.width == 0) return box;
  const ConvAxis& axis = view.problem->axes[2];
  const int64_t reach = int64_t{axis.filter - 1} * axis.dilation;
  const int64_t end =
      smaller<int64_t>((box.x + box.width - 1 + axis.pad) / axis.stride + 1, axis.output);
  box.x = smaller(ceil_div(larger<int64_t>(box.x + axis.pad - reach, 0), axis.stride), end);
  box.width = end - box.x;
  return box;
}

// `sums` has room for a vector for each pixel. Lanes beyond the channels are never stored.
inline void fold_taps(const ConvView& view, const Box& box, int64_t group, const PackedRows of_taps,
                      const ResultPixels& result, float* sums) {
  const ConvAxis axis = view.problem->axes[2];
  const int64_t channels = view.problem->channels;
  const Box rows = multiplied_box(view, box);
  clear_rows({sums, kLanes}, 0, box.pixels(), 1);
  for (int64_t line = 0; line < box.slabs * box.height; ++line) {
    float* const target = sums + line * box.width * kLanes;
    for (int64_t tap = 0; tap < axis.filter; ++tap) {
      const float* source = of_taps.at(line * rows.width, tap * channels);
      int64_t x = rows.x * axis.stride + tap * axis.dilation - axis.pad - box.x;
      for (int64_t i = 0; i < rows.width; ++i, x += axis.stride, source += of_taps.stride) {
        if (x < 0 || x >= box.width) continue;
        store(target + x * kLanes, load(target + x * kLanes) + load(source));
      }
    }
  }
  result.finish(0, box.pixels(), {group, 0, channels}, sums);
}

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
