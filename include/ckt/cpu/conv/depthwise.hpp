// Channels-last depthwise layers of few taps, for which a copy would cost more than the products.
// It adds in the same order as the direct kernel's other loop, so a task may take either.
#pragma once

#include "ckt/cpu/conv/result.hpp"
#include "ckt/cpu/microkernel.hpp"
#include "ckt/cpu/support.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {

inline constexpr int kDepthwisePixels = 4;
inline constexpr int kDepthwiseVectors = 3;
inline constexpr int kMostDepthwiseTaps = 27;

CKT_INLINE bool reads_in_place(const ImageTask& task) {
  constexpr int64_t kMostColumns = 8192;
  const ConvView& view = task.view;
  // Each tap widens its own copy of a 16-bit element.
  const int64_t most_taps = view.dtype == DType::fp32 ? kMostDepthwiseTaps : 9;
  return view.channels == 1 && view.columns == 1 && view.source.channel_stride == 1 &&
         view.result.channel_stride == 1 && task.phase.taps() <= most_taps &&
         task.columns.count % kLanes == 0 && task.columns.count <= kMostColumns;
}

// Where each tap finds the channels of each of a tile's pixels.
struct TapPixels {
  int64_t taps;
  const char* pixels[kMostDepthwiseTaps][kDepthwisePixels];
};

template <class T, int kVectors>
CKT_INLINE void multiply_in_place(const TapPixels& tile, int64_t column, const float* weights,
                                  int64_t panel_stride, const PackedRows rows) {
  Vector sums[kDepthwisePixels][kVectors];
  clear_sums(sums);
  weights += column / kLanes * panel_stride;
#pragma GCC unroll 1
  for (int64_t tap = 0; tap < tile.taps; ++tap, weights += kLanes) {
    Vector factors[kVectors];
    CKT_CPU_UNROLL
    for (int j = 0; j < kVectors; ++j) factors[j] = load(weights + j * panel_stride);
    CKT_CPU_UNROLL
    for (int i = 0; i < kDepthwisePixels; ++i) {
      const T* const pixel = unknown(reinterpret_cast<const T*>(tile.pixels[tap][i]) + column);
      CKT_CPU_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = multiply_add(factors[j], load(pixel + j * kLanes), sums[i][j]);
      }
    }
  }
  CKT_CPU_UNROLL
  for (int i = 0; i < kDepthwisePixels; ++i) {
    CKT_CPU_UNROLL
    for (int j = 0; j < kVectors; ++j) store(rows.at(i, column + j * kLanes), sums[i][j]);
  }
}

template <class T>
__attribute__((noinline)) void multiply_pixels(const TapPixels& tile, const float* weights,
                                               int64_t panel_stride, const PackedRows rows) {
  constexpr int64_t kStep = kDepthwiseVectors * kLanes;
  int64_t column = 0;
  for (; column + kStep <= rows.stride; column += kStep) {
    multiply_in_place<T, kDepthwiseVectors>(tile, column, weights, panel_stride, rows);
  }
  for (; column < rows.stride; column += kLanes) {
    multiply_in_place<T, 1>(tile, column, weights, panel_stride, rows);
  }
}

// `weights` are those of the task's first vector.
inline void convolve_in_place(const ImageTask& task, const float* weights) {
  const ConvView& view = task.view;
  const ConvPhase& phase = task.phase;
  const Box& box = task.box;
  const int64_t columns = task.columns.count, step = view.source.axis_strides[2] * view.size;
  const Workspace memory(Scratch::task, (kDepthwisePixels + 1) * columns);
  const PackedRows sums = {memory.data(), columns};
  clear_rows(sums, kDepthwisePixels, kDepthwisePixels + 1, columns);
  const auto* const zeros = reinterpret_cast<const char*>(sums.at(kDepthwisePixels, 0));
  const ResultPixels result(view, phase, box);
  const uint64_t length = view.source_lengths[2];
  const int64_t line_count = phase.z.count * phase.y.count;
  const char* lines[kMostDepthwiseTaps];
  TapPixels tile;
  tile.taps = phase.taps();
  for (int64_t y = 0; y < box.height; ++y) {
    for (int32_t i = 0; i < line_count; ++i) {
      lines[i] = line_of(view, phase, box.slab, i / phase.y.count, box.y + y, i % phase.y.count,
                         task.columns.first, 0, columns)
                     .data;
    }
    for (int64_t x = 0; x < box.width; x += kDepthwisePixels) {
      for (int64_t line = 0, tap = 0; line < line_count; ++line) {
        for (int64_t x_tap = 0; x_tap < phase.x.count; ++x_tap, ++tap) {
          CKT_CPU_UNROLL
          for (int i = 0; i < kDepthwisePixels; ++i) {
            const int64_t position = phase.x.source_of(box.x + x + i, x_tap);
            const bool exists = lines[line] && static_cast<uint64_t>(position) < length;
            tile.pixels[tap][i] = exists ? lines[line] + position * step : zeros;
          }
        }
      }
      with_type(view.dtype, [&]<class T>(T) {
        multiply_pixels<T>(tile, weights, task.filters.panel_stride, sums);
      });
      const int64_t first = y * box.width + x;
      result.finish(first, first + smaller<int64_t>(kDepthwisePixels, box.width - x), task.columns,
                    sums.data);
    }
  }
}

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
