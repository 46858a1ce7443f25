// Depthwise layers and narrow groups, whose columns would leave GEMM's vectors part empty. A vector
// here has the columns of several groups, and is multiplied lane by lane.
#pragma once

#include "ckt/cpu/conv/depthwise.hpp"
#include "ckt/cpu/conv/direct_patch.hpp"
#include "ckt/cpu/conv/result.hpp"
#include "ckt/cpu/support.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {

// The sums that are kept in registers. Each tap of backward weight takes an address register too.
inline constexpr int kDirectPixels = 14;
inline constexpr int kDirectTaps = 9;

// Calls action(offset in the filter, index) for each of the phase's taps and channels, in the order
// of DirectPatch::find_offsets().
template <class Action>
CKT_INLINE void for_each_weight(const ConvView& view, const ConvPhase& phase,
                                const ImageRef& filter, int64_t column, const Action& action) {
  const int64_t corner =
      column / view.columns * filter.group_stride + column % view.columns * filter.entry_stride;
  const int64_t channels = view.channels, stride = filter.channel_stride;
  int64_t index = 0;
  for (int64_t z = 0; z < phase.z.count; ++z) {
    for (int64_t y = 0; y < phase.y.count; ++y) {
      for (int64_t x = 0; x < phase.x.count; ++x) {
        const int64_t tap = corner + phase.offset_in(filter, z, y, x);
        for (int64_t channel = 0; channel < channels; ++channel) {
          action(tap + channel * stride, index++);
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
      for (int64_t lane = 0; lane < own.count; ++lane) {
        for_each_weight(view, phase, view.filter, own.first + lane, [&](int64_t offset, int64_t i) {
          weights[i * kLanes + lane] = arch::to_float(w[offset]);
        });
      }
    });
  }
}

// Some of a box's pixels or products, for one vector of columns.
struct LaneProducts {
  const float* patch;
  int64_t line_stride;
  const int32_t* offsets;
  int64_t products;
  int64_t height;
  int64_t width;
  const float* factors;  // The weights, or dy.
  float* sums;
  Fetches& fetches;  // Advanced for each line.
};

using LaneKernel = void (*)(const LaneProducts&);

// All the products of kPixels adjacent pixels in each line.
template <int kPixels>
struct PixelSums {
  static void run(const LaneProducts& given) {
    const LaneProducts own = given;
    for (int64_t y = 0; y < own.height; ++y) {
      own.fetches.advance();
      Vector sums[kPixels] = {};
#pragma GCC unroll 1
      for (int64_t i = 0; i < own.products; ++i) {
        // One register, as an index would split each multiply-add in two on Intel's cores.
        const float* const pixels = unknown(own.patch + y * own.line_stride + own.offsets[i]);
        const Vector weight = load(own.factors + i * kLanes);
        CKT_CPU_UNROLL
        for (int x = 0; x < kPixels; ++x) {
          sums[x] = multiply_add(weight, load(pixels + x * kLanes), sums[x]);
        }
      }
      CKT_CPU_UNROLL
      for (int x = 0; x < kPixels; ++x) store(own.sums + (y * own.width + x) * kLanes, sums[x]);
    }
  }
};

// Adds kProducts of the products, over all the pixels, to their sums.
template <int kProducts>
struct WeightSumsOfLanes {
  static void run(const LaneProducts& given) {
    const LaneProducts own = given;
    Vector sums[kProducts] = {};
    int64_t offsets[kProducts];
    CKT_CPU_UNROLL
    for (int i = 0; i < kProducts; ++i) offsets[i] = own.offsets[i];
    const float* dy = own.factors;
    for (int64_t y = 0; y < own.height; ++y) {
      own.fetches.advance();
      const float* pixel = own.patch + y * own.line_stride;
#pragma GCC unroll 1
      for (const float* const end = dy + own.width * kLanes; dy != end; dy += kLanes) {
        const Vector gradient = load(dy);
        CKT_CPU_UNROLL
        for (int i = 0; i < kProducts; ++i) {
          sums[i] = multiply_add(gradient, load(pixel + offsets[i]), sums[i]);
        }
        pixel = unknown(pixel + kLanes);
      }
    }
    CKT_CPU_UNROLL
    for (int i = 0; i < kProducts; ++i) {
      store(own.sums + i * kLanes, load(own.sums + i * kLanes) + sums[i]);
    }
  }
};

// Cuts `count` into even parts, and calls action(kernel, first) for each.
template <template <int> class Kernel, int... kIndex, class Action>
CKT_INLINE void in_even_parts(int64_t count, std::integer_sequence<int, kIndex...>,
                              const Action& action) {
  static constexpr LaneKernel kKernels[] = {Kernel<kIndex + 1>::run...};
  for (int64_t first = 0, parts = ceil_div(count, sizeof...(kIndex)); parts > 0; --parts) {
    const int64_t size = (count - first) / parts;
    action(kKernels[size - 1], first);
    first += size;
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
  const int64_t products = task.phase.taps() * task.view.channels;
  int32_t offsets[kMostDirectProducts];
  layout.find_offsets(offsets);
  const ResultPixels result(task.view, task.phase, box);
  Fetches fetches;
  fetch_box(fetches, task.view, task.phase, task.next_box, task.next_columns);
  fetches.spread_over(ceil_div(task.columns.count, kLanes) * box.height *
                      ceil_div(box.width, kDirectPixels));
  for (int64_t j = 0; j < task.columns.count; j += kLanes) {
    const Columns columns = vector_of(task.columns, j);
    const float* const weights = weights_of(task.view, task.phase, task.filters, columns.first);
    layout.fill(columns, patch);
    in_even_parts<PixelSums>(
        box.width, std::make_integer_sequence<int, kDirectPixels>{},
        [&](LaneKernel multiply, int64_t x) {
          multiply({patch + x * kLanes, layout.line_stride(), offsets, products, box.height,
                    box.width, weights, sums + x * kLanes, fetches});
        });
    result.finish(0, box.pixels(), columns, sums);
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
      const char* const lane =
          reinterpret_cast<const char*>(sums + j / kLanes * products * kLanes) +
          j % kLanes * sizeof(T);
      for_each_weight(task.view, task.phase, task.target, task.columns.first + j,
                      [&](int64_t offset, int64_t i) {
                        target[offset] = read_bytes<T>(lane + i * sizeof(Vector));
                      });
    }
  });
}

inline void sum_weights_direct(const WeightTask& task) {
  const int64_t products = task.phase.taps() * task.view.channels;
  const int64_t vectors = ceil_div(task.columns.count, kLanes);
  const int64_t patch_size = DirectPatch(task.view, task.phase, task.grid.whole).size();
  const int64_t dy_size = task.grid.whole.pixels() * kLanes;
  const Workspace memory(Scratch::task, patch_size + dy_size + vectors * products * kLanes);
  float* const patch = memory.data();
  float* const dy = patch + patch_size;
  float* const sums = dy + dy_size;
  clear_rows({sums, kLanes}, 0, vectors * products, 1);
  int32_t offsets[kMostDirectProducts];
  for (int64_t index = task.first_box; index < task.end_box; ++index) {
    const Box box = task.grid.box(task.view, task.phase, index);
    const DirectPatch layout(task.view, task.phase, box);
    layout.find_offsets(offsets);
    const ResultPixels gradients(task.view, task.phase, box);
    Fetches fetches;
    if (index + 1 < task.end_box) {
      fetch_box(fetches, task.view, task.phase, task.grid.box(task.view, task.phase, index + 1),
                task.columns);
    }
    fetches.spread_over(vectors * box.height * ceil_div(products, kDirectTaps));
    for (int64_t j = 0; j < task.columns.count; j += kLanes) {
      const Columns columns = vector_of(task.columns, j);
      layout.fill(columns, patch);
      for (int64_t pixel = 0; pixel < box.pixels(); pixel += gradients.run()) {
        copy_pixels(gradients.part(pixel, gradients.run(), columns), {dy + pixel * kLanes, kLanes});
      }
      in_even_parts<WeightSumsOfLanes>(
          products, std::make_integer_sequence<int, kDirectTaps>{},
          [&](LaneKernel multiply, int64_t first) {
            multiply({patch, layout.line_stride(), offsets + first, 0, box.height, box.width, dy,
                      sums + j * products + first * kLanes, fetches});
          });
    }
  }
  store_weights_direct(task, sums);
}

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
