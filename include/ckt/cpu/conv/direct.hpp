// Depthwise layers and narrow groups, whose columns would leave GEMM's vectors part empty. A vector
// here has the columns of several groups, and is multiplied lane by lane.
#pragma once

#include "ckt/cpu/conv/depthwise.hpp"
#include "ckt/cpu/conv/direct_patch.hpp"
#include "ckt/cpu/conv/direct_sums.hpp"
#include "ckt/cpu/conv/result.hpp"
#include "ckt/cpu/support.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {

// Calls action(offset in the filter, index, lane) for each of the phase's taps and channels. The
// indices follow DirectPatch::find_offsets(), for one distance after another if groups rotate.
template <class Action>
CKT_INLINE void for_each_weight(const ConvView& view, const ConvPhase& phase,
                                const ImageRef& filter, int64_t column, const Action& action) {
  const int64_t corner =
      column / view.columns * filter.group_stride + column % view.columns * filter.entry_stride;
  const int64_t channels = view.channels, stride = filter.channel_stride;
  const int64_t lane = column % kLanes, taps = phase.taps();
  const bool rotates = rotates_groups(view);
  int64_t tap = 0;
  for (int64_t z = 0; z < phase.z.count; ++z) {
    for (int64_t y = 0; y < phase.y.count; ++y) {
      for (int64_t x = 0; x < phase.x.count; ++x, ++tap) {
        const int64_t first = corner + phase.offset_in(filter, z, y, x);
        for (int64_t channel = 0; channel < channels; ++channel) {
          const int64_t distance = distance_between(lane, channel, channels);
          action(first + channel * stride,
                 rotates ? distance * taps + tap : tap * channels + channel,
                 rotates ? (lane & -channels) + channel : lane);
        }
      }
    }
  }
}

CKT_INLINE float* weights_of(const ConvView& view, const ConvPhase& phase,
                             const PackedFilters& filters, int64_t column) {
  return filters.data + column / kLanes * filters.panel_stride +
         phase.first_tap * view.channels * kLanes;
}

CKT_INLINE Columns vector_of(const Columns& columns, int64_t column) {
  return {0, columns.first + column, smaller<int64_t>(kLanes, columns.count - column)};
}

inline void pack_filters_direct(const ConvView& view, const ConvPhase& phase, const Chunk*,
                                const Columns& columns, const PackedFilters& filters) {
  const int64_t products = phase.taps() * view.channels;
  for (int64_t j = 0; j < columns.count; j += kLanes) {
    const Columns own = vector_of(columns, j);
    float* const weights = weights_of(view, phase, filters, own.first);
    if (own.count < kLanes) clear_rows({weights, kLanes}, 0, products, 1);
    with_type(view.dtype, [&]<class T>(T) {
      const T* const w = static_cast<const T*>(view.filter.data);
      for (int64_t column = own.first; column < own.first + own.count; ++column) {
        for_each_weight(view, phase, view.filter, column,
                        [&](int64_t offset, int64_t i, int64_t lane) {
                          weights[i * kLanes + lane] = arch::to_float(w[offset]);
                        });
      }
    });
  }
}

// Going a vector at a time, a task meets channels-last memory in an order that the hardware does
// not foresee.
inline void fetch_box(Fetches& fetches, const ConvView& view, const ConvPhase& phase,
                      const Box& box, const Columns& columns) {
  if (box.pixels() == 0 || view.source.channel_stride != 1) return;
  DirectPatch(view, phase, box).add_to(fetches, columns);
  ResultPixels(view, phase, box).add_to(fetches, box.pixels(), columns);
}

inline void convolve_direct(const ImageTask& task) {
  if (reads_in_place(task)) {
    return convolve_in_place(task,
                             weights_of(task.view, task.phase, task.filters, task.columns.first));
  }
  const Box& box = task.box;
  const DirectPatch layout(task.view, task.phase, box);
  const Workspace memory(Scratch::task, layout.size() + box.pixels() * kLanes);
  float* const patch = memory.data();
  float* const sums = patch + layout.size();
  const int32_t group = rotates_groups(task.view) ? task.view.channels : 1;
  const int64_t products = task.phase.taps() * task.view.channels / group;
  const LaneKernels kernels = group > 1 ? kernels_of<RotatedPixelSums, kRotatedPixels>()
                                        : kernels_of<PixelSums, kDirectPixels>();
  int32_t offsets[kMostDirectProducts];
  layout.find_offsets(offsets);
  const ResultPixels result(task.view, task.phase, box);
  Fetches fetches;
  fetch_box(fetches, task.view, task.phase, task.next_box, task.next_columns);
  fetches.spread_over(ceil_div(task.columns.count, kLanes) * box.height *
                      ceil_div(box.width, kernels.most));
  for (int64_t j = 0; j < task.columns.count; j += kLanes) {
    const Columns columns = vector_of(task.columns, j);
    const float* const weights = weights_of(task.view, task.phase, task.filters, columns.first);
    layout.fill(columns, patch);
    // Stores between the products wait less for their cache lines than a run of them would.
    const bool is_final = result.only_copies() && columns.count == kLanes;
    const PackedRows rows = is_final ? result.rows_from(0, columns) : PackedRows{sums, kLanes};
    const int64_t line_step = is_final ? task.view.result.axis_strides[1] : box.width * kLanes;
    kernels.in_even_parts(box.width, [&](LaneKernel multiply, int64_t x) {
      multiply({patch + x * kLanes, layout.line_stride(), offsets, products, box.height, box.width,
                weights, rows.at(x, 0), fetches, group, rows.stride, line_step});
    });
    if (!is_final) result.finish(0, box.pixels(), columns, sums);
  }
}

inline void store_weights_direct(const WeightTask& task, float* sums) {
  const int64_t products = task.phase.taps() * task.view.channels;
  with_type(task.target_dtype, [&]<class T>(T) {
    // Rounded in place, a vector at a time.
    for (int64_t i = 0; i < ceil_div(task.columns.count, kLanes) * products; ++i) {
      store(reinterpret_cast<T*>(sums + i * kLanes), load(sums + i * kLanes));
    }
    T* const target = static_cast<T*>(task.target.data);
    for (int64_t j = 0; j < task.columns.count; ++j) {
      const float* const own = sums + j / kLanes * products * kLanes;
      for_each_weight(task.view, task.phase, task.target, task.columns.first + j,
                      [&](int64_t offset, int64_t i, int64_t lane) {
                        target[offset] =
                            read_bytes<T>(reinterpret_cast<const T*>(own + i * kLanes) + lane);
                      });
    }
  });
}

inline void sum_weights_direct(const WeightTask& task) {
  const int64_t products = task.phase.taps() * task.view.channels;
  const int64_t vectors = ceil_div(task.columns.count, kLanes);
  const int32_t group = rotates_groups(task.view) ? task.view.channels : 1;
  const LaneKernels kernels = group > 1 ? kernels_of<RotatedWeightSums, kRotatedTaps>()
                                        : kernels_of<WeightSumsOfLanes, kDirectTaps>();
  // This changes the order of the sums, so it must not depend on the task's columns.
  const bool is_in_place = reads_in_place(task.view, task.phase) && task.view.groups % kLanes == 0;
  const int64_t patch_size =
      is_in_place ? task.columns.count : DirectPatch(task.view, task.phase, task.grid.whole).size();
  const int64_t dy_size = task.grid.whole.pixels() * kLanes;
  const Workspace memory(Scratch::task, patch_size + dy_size + vectors * products * kLanes);
  float* const patch = memory.data();
  float* const dy = patch + patch_size;
  float* const sums = dy + dy_size;
  clear_rows({sums, kLanes}, 0, vectors * products, 1);
  if (is_in_place) clear_rows({patch, 0}, 0, 1, patch_size);
  int32_t offsets[kMostDirectProducts];
  for (int64_t index = task.first_box; index < task.end_box; ++index) {
    const Box box = task.grid.box(task.view, task.phase, index);
    if (is_in_place) {
      sum_in_place(task, box, patch, sums);
      continue;
    }
    const DirectPatch layout(task.view, task.phase, box);
    layout.find_offsets(offsets);
    const ResultPixels gradients(task.view, task.phase, box);
    Fetches fetches;
    if (index + 1 < task.end_box) {
      fetch_box(fetches, task.view, task.phase, task.grid.box(task.view, task.phase, index + 1),
                task.columns);
    }
    fetches.spread_over(vectors * box.height * ceil_div(products / group, kernels.most) *
                        ceil_div(group, 2));
    for (int64_t j = 0; j < task.columns.count; j += kLanes) {
      const Columns columns = vector_of(task.columns, j);
      layout.fill(columns, patch);
      for (int64_t pixel = 0; pixel < box.pixels(); pixel += gradients.run()) {
        copy_pixels(gradients.part(pixel, gradients.run(), columns), {dy + pixel * kLanes, kLanes});
      }
      kernels.in_even_parts(products / group, [&](LaneKernel multiply, int64_t first) {
        multiply({patch, layout.line_stride(), offsets + first, products / group, box.height,
                  box.width, dy, sums + j * products + first * kLanes, fetches, group});
      });
    }
  }
  store_weights_direct(task, sums);
}

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
