// Channels-last depthwise layers of few taps, for which a copy would cost more than the products.
// Forward and backward data add in the same order as the direct kernel's other loop, so a task may
// take either.
#pragma once

#include "ckt/cpu/conv/result.hpp"
#include "ckt/cpu/microkernel.hpp"
#include "ckt/cpu/support.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {

inline constexpr int kDepthwisePixels = 4;
inline constexpr int kDepthwiseVectors = 3;
inline constexpr int kMostDepthwiseTaps = 27;

CKT_INLINE bool reads_in_place(const ConvView& view, const ConvPhase& phase) {
  // Each tap widens its own copy of a 16-bit element.
  const int64_t most_taps = view.dtype == DType::fp32 ? kMostDepthwiseTaps : 9;
  return view.channels == 1 && view.columns == 1 && view.source.channel_stride == 1 &&
         view.result.channel_stride == 1 && phase.taps() <= most_taps;
}

CKT_INLINE bool reads_in_place(const ImageTask& task) {
  constexpr int64_t kMostColumns = 8192;
  return reads_in_place(task.view, task.phase) && task.columns.count % kLanes == 0 &&
         task.columns.count <= kMostColumns;
}

// Where each tap finds the channels of each of kPixels pixels in a line. Padding is `zeros`.
template <int kPixels>
class TapPixels {
 public:
  CKT_INLINE TapPixels(const ConvView& view, const ConvPhase& phase, const float* zeros)
      : taps(phase.taps()),
        view_(view),
        phase_(phase),
        zeros_(reinterpret_cast<const char*>(zeros)) {}

  void start_line(int64_t slab, int64_t y, const Columns& columns) {
    for (int32_t i = 0; i < phase_.z.count * phase_.y.count; ++i) {
      lines_[i] = line_of(view_, phase_, slab, i / phase_.y.count, y, i % phase_.y.count,
                          columns.first, 0, columns.count)
                      .data;
    }
  }

  CKT_INLINE void move_to(int64_t x) {
    const PhaseAxis axis = phase_.x;
    const int64_t stride = view_.source.axis_strides[2] * view_.size;
    const int64_t length = view_.source_lengths[2];
    for (int64_t x_tap = 0; x_tap < axis.count; ++x_tap) {
      const int64_t first = axis.source_of(x, x_tap);
      const bool are_inside = first >= 0 && first + int64_t{kPixels - 1} * axis.step < length;
      for (int64_t tap = x_tap, index = 0; tap < taps; tap += axis.count, ++index) {
        const char* const line = lines_[index];
        if (line && are_inside) {
          CKT_CPU_UNROLL
          for (int i = 0; i < kPixels; ++i)
            pixels[tap][i] = line + (first + int64_t{i} * axis.step) * stride;
          continue;
        }
#pragma GCC unroll 1
        for (int64_t i = 0, position = first; i < kPixels; ++i, position += axis.step) {
          pixels[tap][i] =
              line && position >= 0 && position < length ? line + position * stride : zeros_;
        }
      }
    }
  }

  const int64_t taps;
  const char* pixels[kMostDepthwiseTaps][kPixels];

 private:
  const ConvView& view_;
  const ConvPhase& phase_;
  const char* const zeros_;
  const char* lines_[kMostDepthwiseTaps];
};

template <class T, int kVectors>
CKT_INLINE void multiply_in_place(const TapPixels<kDepthwisePixels>& tile, int64_t column,
                                  const float* weights, int64_t panel_stride,
                                  const PackedRows rows) {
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
__attribute__((noinline)) void multiply_pixels(const TapPixels<kDepthwisePixels>& tile,
                                               const float* weights, int64_t panel_stride,
                                               int64_t columns, const PackedRows rows) {
  constexpr int64_t kStep = kDepthwiseVectors * kLanes;
  int64_t column = 0;
  for (; column + kStep <= columns; column += kStep) {
    multiply_in_place<T, kDepthwiseVectors>(tile, column, weights, panel_stride, rows);
  }
  for (; column < columns; column += kLanes) {
    multiply_in_place<T, 1>(tile, column, weights, panel_stride, rows);
  }
}

// `weights` are those of the task's first vector.
inline void convolve_in_place(const ImageTask& task, const float* weights) {
  const ConvView& view = task.view;
  const Box& box = task.box;
  const int64_t columns = task.columns.count;
  const Workspace memory(Scratch::task, (kDepthwisePixels + 1) * columns);
  const PackedRows sums = {memory.data(), columns};
  clear_rows(sums, kDepthwisePixels, kDepthwisePixels + 1, columns);
  const ResultPixels result(view, task.phase, box);
  TapPixels<kDepthwisePixels> tile(view, task.phase, sums.at(kDepthwisePixels, 0));
  for (int64_t y = 0; y < box.height; ++y) {
    tile.start_line(box.slab, box.y + y, task.columns);
    for (int64_t x = 0; x < box.width; x += kDepthwisePixels) {
      tile.move_to(box.x + x);
      const int64_t first = y * box.width + x,
                    count = smaller<int64_t>(kDepthwisePixels, box.width - x);
      const bool is_final = count == kDepthwisePixels && result.only_copies();
      const PackedRows rows = is_final ? result.rows_from(first, task.columns) : sums;
      with_type(view.dtype, [&]<class T>(T) {
        multiply_pixels<T>(tile, weights, task.filters.panel_stride, columns, rows);
      });
      if (!is_final) result.finish(first, first + count, task.columns, sums.data);
    }
  }
}

// Backward weight adds so many pixels at a time to its sums in memory.
inline constexpr int kSummedPixels = 16;

// `sums` has all the taps of one vector of columns, then those of the next.
template <class T, int kVectors>
CKT_INLINE void add_tap_products(const TapPixels<kSummedPixels>& tile, const Operand& dy,
                                 int64_t column, float* sums) {
  constexpr int kTaps = 3;
  for (int64_t first = 0; first < tile.taps; first += kTaps) {
    Vector totals[kTaps][kVectors];
    clear_sums(totals);
    // At the end the last tap is repeated, and the extra sums are dropped.
    const char* const* taps[kTaps];
    CKT_CPU_UNROLL
    for (int i = 0; i < kTaps; ++i) taps[i] = tile.pixels[smaller(first + i, tile.taps - 1)];
    const T* gradient = reinterpret_cast<const T*>(dy.data) + column;
#pragma GCC unroll 1
    for (int64_t x = 0; x < dy.lines; ++x, gradient += dy.line_stride) {
      Vector factors[kVectors];
      CKT_CPU_UNROLL
      for (int j = 0; j < kVectors; ++j) factors[j] = load(gradient + j * kLanes);
      CKT_CPU_UNROLL
      for (int i = 0; i < kTaps; ++i) {
        const T* const pixel = unknown(reinterpret_cast<const T*>(taps[i][x]) + column);
        CKT_CPU_UNROLL
        for (int j = 0; j < kVectors; ++j)
          totals[i][j] = multiply_add(factors[j], load(pixel + j * kLanes), totals[i][j]);
      }
    }
    CKT_CPU_UNROLL
    for (int i = 0; i < kTaps; ++i) {
      if (first + i >= tile.taps) break;
      CKT_CPU_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        float* const sum = sums + (column + j * kLanes) * tile.taps + (first + i) * kLanes;
        store(sum, load(sum) + totals[i][j]);
      }
    }
  }
}

template <class T>
__attribute__((noinline)) void add_pixels(const TapPixels<kSummedPixels>& tile, const Operand dy,
                                          float* sums) {
  constexpr int64_t kStep = kDepthwiseVectors * kLanes;
  int64_t column = 0;
  for (; column + kStep <= dy.depth; column += kStep)
    add_tap_products<T, kDepthwiseVectors>(tile, dy, column, sums);
  for (; column < dy.depth; column += kLanes) add_tap_products<T, 1>(tile, dy, column, sums);
}

// Adds a box to the sums. `zeros` has one for each of the task's columns.
inline void sum_in_place(const WeightTask& task, const Box& box, const float* zeros, float* sums) {
  const ResultPixels gradients(task.view, task.phase, box);
  TapPixels<kSummedPixels> tile(task.view, task.phase, zeros);
  for (int64_t y = 0; y < box.height; ++y) {
    tile.start_line(box.slab, box.y + y, task.columns);
    for (int64_t x = 0; x < box.width; x += kSummedPixels) {
      tile.move_to(box.x + x);
      const Operand dy = gradients.part(
          y * box.width + x, smaller<int64_t>(kSummedPixels, box.width - x), task.columns);
      with_type(task.view.dtype, [&]<class T>(T) { add_pixels<T>(tile, dy, sums); });
    }
  }
}

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
