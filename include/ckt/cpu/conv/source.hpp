// Reads lines of pixels as rows of words. The source's strides, type and padding end here.
#pragma once

#include "ckt/cpu/conv/fetches.hpp"
#include "ckt/cpu/conv/tasks.hpp"
#include "ckt/cpu/pack.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {

inline constexpr int kPer = kPerWord<float>;

// The bf16 sets leave fp32 and fp16 to avx512.
template <class Action>
CKT_INLINE void with_element([[maybe_unused]] DType dtype, const Action& action) {
  if constexpr (kMultipliesBf16) {
    action(BFloat16{});
  } else {
    with_type(dtype, action);
  }
}

CKT_INLINE const char* element_of(const ConvView& view, const ImageRef& tensor, int64_t offset) {
  return static_cast<const char*>(tensor.data) + offset * view.size;
}

// Divides scratch memory. With none, it only counts.
struct Places {
  float* memory;
  int64_t used = 0;

  CKT_INLINE float* take(int64_t count) {
    float* const first = memory ? memory + used : nullptr;
    used += round_up(count, kCacheLineFloats);
    return first;
  }
};

// GEMM's packing, less the types that convolution lacks.
template <class Layout>
__attribute__((noinline)) void pack_words(const Operand& operand, const Layout& layout) {
  with_element(operand.dtype, [&]<class T>(T) { pack_elements<T>(operand, layout); });
}

// Reads kLanes adjacent lines from `source` on, or as many as the operand has, and likewise at each
// `stride` after it. Each line's words become one vector.
template <class T>
CKT_INLINE void read_transposed(const Words<T>& operand, const T* source, int64_t stride,
                                Vector (&block)[kLanes]) {
  if (operand.lines >= kLanes) {
    CKT_CPU_UNROLL
    for (int i = 0; i < kLanes; ++i) block[i] = operand.dense_across(source + i * stride);
  } else {
    CKT_CPU_UNROLL
    for (int i = 0; i < kLanes; ++i)
      block[i] = operand.few_across(source + i * stride, operand.lines);
  }
  transpose(block);
}

// The last block of lines overlaps the one before, rather than be ragged.
CKT_INLINE int64_t block_with(int64_t line, int64_t lines) {
  return larger<int64_t>(smaller(line, lines - kLanes), 0);
}

// For channels-first lines, whose elements are adjacent. It keeps one pixel in every `step`.
template <class T>
__attribute__((noinline)) void transpose_pixels(const Words<T> source, const int64_t step,
                                                const PackedRows rows) {
  const int64_t words = source.words(), whole_words = source.depth / kPer;
  if (words <= kMostStackedWords && step == 1 && source.lines >= kLanes) {
    // A stem's pixels, whose transposition is mostly of zeros.
    for (int64_t pixel = 0; pixel < source.lines; pixel += kLanes) {
      const int64_t first = block_with(pixel, source.lines);
      Vector block[kLanes] = {};
      CKT_CPU_UNROLL
      for (int i = 0; i < kMostStackedWords; ++i) {
        if (i < words)
          block[i] =
              i < whole_words ? source.dense_across(source.at(first, i)) : source.across(first, i);
      }
      transpose(block);
      CKT_CPU_UNROLL
      for (int i = 0; i < kLanes; ++i) store(rows.at(first + i, 0), block[i]);
    }
    return;
  }
  for (int64_t word = 0; word < words; word += kLanes) {
    float* target = rows.at(0, word);
    for (int64_t pixel = 0; pixel < source.lines;) {
      const int64_t first = block_with(pixel, source.lines);
      const int64_t end = smaller(first + kLanes, source.lines);
      Vector turned[kLanes];
      if (word + kLanes <= whole_words) {
        Vector block[kLanes];
        read_transposed(source, source.at(first, word), kPer * source.depth_stride, block);
        if (step == 1 && source.lines >= kLanes) {
          CKT_CPU_UNROLL
          for (int i = 0; i < kLanes; ++i) store(rows.at(first + i, word), block[i]);
          pixel = end;
          continue;
        }
        CKT_CPU_UNROLL
        for (int i = 0; i < kLanes; ++i) turned[i] = block[i];
      } else {
        CKT_CPU_UNROLL
        for (int i = 0; i < kLanes; ++i) turned[i] = Vector{};
        const int64_t present = unknown(smaller<int64_t>(kLanes, words - word));
        for (int i = 0; i < present; ++i) turned[i] = source.across(first, word + i);
        transpose(turned);
      }
      for (; pixel < end; pixel += step, target += rows.stride)
        store(target, turned[pixel - first]);
    }
  }
}

// Each line of `pixels` becomes a row, in order, padded with zeros to whole vectors. Rows of less
// than a vector may therefore follow each other with no gap.
inline void copy_pixels(const Operand& pixels, const PackedRows& rows) {
  constexpr int64_t kMostSkipped = 4;
  with_element(pixels.dtype, [&]<class T>(T) {
    Words<T> source(pixels);
    const int64_t step = pixels.line_stride;
    if (pixels.depth_stride == 1 && pixels.depth == kLanes * kPer) {
      // The direct kernel's usual case.
      const int64_t stride = rows.stride;
      float* target = rows.data;
      for (int64_t i = 0; i < source.lines; ++i, target += stride) {
        store(target, source.dense_along(source.at(i, 0)));
      }
      return;
    }
    if (pixels.depth_stride == 1 || step < 1 || step > kMostSkipped || pixels.lines < 3) {
      return copy_runs(Runs<T, true>{source}, rows);
    }
    source.line_stride = 1;
    source.lines = (pixels.lines - 1) * step + 1;
    transpose_pixels(source, step, rows);
  });
}

CKT_INLINE void clear_rows(const PackedRows& rows, int64_t first, int64_t end, int64_t words) {
  for (int64_t row = first; row < end; ++row) {
    // Or the compiler would call memset for each row.
    for (int64_t word = 0; word < words; word += kLanes) {
      store(unknown(rows.at(row, word)), Vector{});
    }
  }
}

// Some channels of the source's pixels along x. A line in the padding has no data.
struct SourceLine {
  const char* data;
  int64_t channels;
};

// `channel` counts from the group's first. `y` may lie beyond the phase's positions.
CKT_INLINE SourceLine line_of(const ConvView& view, const ConvPhase& phase, int64_t slab,
                              int64_t z_tap, int64_t y, int64_t y_tap, int64_t group,
                              int64_t channel, int64_t channels) {
  const int64_t image = phase.z.length == 1 ? slab : slab / phase.z.length;
  const int64_t source_z = phase.z.source_of(slab - image * phase.z.length, z_tap);
  const int64_t source_y = phase.y.source_of(y, y_tap);
  if (source_z < 0 || source_z >= view.source_lengths[0] || source_y < 0 ||
      source_y >= view.source_lengths[1]) {
    return {nullptr, channels};
  }
  const ImageRef& source = view.source;
  const int64_t offset = image * source.entry_stride + source_z * source.axis_strides[0] +
                         source_y * source.axis_strides[1] + group * source.group_stride +
                         channel * source.channel_stride;
  return {element_of(view, source, offset), channels};
}

// These pixels all lie in the source.
CKT_INLINE Operand pixels_of(const ConvView& view, const SourceLine& line, int64_t first,
                             int64_t step, int64_t count) {
  const int64_t stride = view.source.axis_strides[2];
  return {line.data + first * stride * view.size,
          count > 1 ? step * stride : 0,
          view.source.channel_stride,
          count,
          line.channels,
          view.dtype,
          view.size};
}

// As copy_pixels(), for the pixels at first + i * step. Those outside the source are zeros.
__attribute__((noinline)) inline void read_pixels(const ConvView& view, const SourceLine& line,
                                                  int64_t first, int64_t step, int64_t count,
                                                  const PackedRows rows) {
  const auto before = [&](int64_t position) {
    const int64_t distance = position - first;
    if (distance <= 0) return int64_t{0};
    if (distance > (count - 1) * step) return count;
    return step == 1 ? distance : ceil_div(distance, step);
  };
  const int64_t words = ceil_div(line.channels, kPer);
  const int64_t begin = line.data ? before(0) : count;
  const int64_t end = line.data ? before(view.source_lengths[2]) : count;
  clear_rows(rows, 0, begin, words);
  if (begin < end) {
    Operand pixels = pixels_of(view, line, first + begin * step, step, end - begin);
    if (pixels.depth_stride == 1 && pixels.line_stride == pixels.depth &&
        rows.stride * kPer == pixels.depth) {
      pixels.depth *= pixels.lines;
      pixels.lines = 1;
    }
    copy_pixels(pixels, {rows.at(begin, 0), rows.stride});
  }
  clear_rows(rows, end, count, words);
}

// What a box's taps from `first_tap` to `last_tap` read of the line.
inline void add_line(Fetches& fetches, const ConvView& view, const PhaseAxis& axis, const Box& box,
                     const SourceLine& line, int64_t first_tap, int64_t last_tap) {
  const int64_t first = larger<int64_t>(axis.source_of(box.x, first_tap), 0);
  const int64_t last =
      smaller<int64_t>(axis.source_of(box.x + box.width - 1, last_tap), view.source_lengths[2] - 1);
  const int64_t step = first_tap == last_tap ? axis.step : 1, count = (last - first) / step + 1;
  if (!line.data || last < first || count > box.width * (last_tap - first_tap + 1)) return;
  fetches.add(pixels_of(view, line, first, step, count));
}

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
