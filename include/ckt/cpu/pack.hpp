// Copies operands into the microkernel's layouts. Strides, types and edges end here.
#pragma once

#include "ckt/cpu/words.hpp"

namespace ckt::cpu::CKT_CPU_ISA {

// The layout of A: each line's words in order, padded with zeros to whole vectors.
struct PackedRows {
  static constexpr bool kVectorsRunAlongDepth = true;
  float* data;
  int64_t stride;

  CKT_INLINE float* at(int64_t line, int64_t word) const { return data + line * stride + word; }
};

// The layout of B: panels of kTileColumns lines, word by word, padded with zero lines to whole
// vectors.
struct PackedPanels {
  static constexpr bool kVectorsRunAlongDepth = false;
  float* data;
  int64_t stride;

  // The extra cache line keeps the panels from competing for the same cache sets.
  CKT_INLINE static int64_t stride_for(int64_t words) {
    return words * kTileColumns + kCacheLineFloats;
  }

  CKT_INLINE float* at(uint64_t line, int64_t word) const {
    return data + line / kTileColumns * stride + word * kTileColumns + line % kTileColumns;
  }

  // The matrix unit takes kLanes words at a time.
  CKT_INLINE void pad_depth(int64_t lines, int64_t words) const {
    for (int64_t word = words; word % kLanes != 0; ++word) {
      for (int64_t line = 0; line < lines; line += kLanes) store(at(line, word), Vector{});
    }
  }
};

// An operand seen as runs of words, in the direction in which its memory is best read.
template <class T, bool kAlongDepth>
struct Runs {
  static constexpr int kElementsPerStep = kAlongDepth ? kPerWord<T> : 1;
  static constexpr bool kReadsTwoVectors = Words<T>::kReadsTwoVectors;
  Words<T> operand;

  CKT_INLINE int64_t count() const { return kAlongDepth ? operand.lines : operand.words(); }
  CKT_INLINE int64_t length() const { return kAlongDepth ? operand.words() : operand.lines; }
  CKT_INLINE int64_t stride() const {
    return kAlongDepth ? operand.line_stride : operand.depth_stride * kPerWord<T>;
  }

  // The first dense_length() words of the first dense_count() runs need no checks.
  CKT_INLINE int64_t dense_count() const {
    return kAlongDepth ? operand.lines : operand.depth / kPerWord<T>;
  }
  CKT_INLINE int64_t dense_length() const {
    if ((kAlongDepth ? operand.depth_stride : operand.line_stride) != 1) return 0;
    return (kAlongDepth ? operand.depth / kPerWord<T> : operand.lines) / kLanes * kLanes;
  }

  CKT_INLINE const T* at(int64_t run, int64_t step) const {
    return operand.data + run * stride() + step * kElementsPerStep;
  }
  CKT_INLINE Vector dense(const T* source) const {
    return kAlongDepth ? operand.dense_along(source) : operand.dense_across(source);
  }
  CKT_INLINE Vector checked(int64_t run, int64_t step) const {
    return kAlongDepth ? operand.along(run, step) : operand.across(step, run);
  }

  // Runs are too short for the hardware's prefetcher to get going.
  CKT_INLINE void prefetch_later_run(const T* source) const {
    constexpr int kRunsAhead = larger(kLanes, 8);
    constexpr int kRowsPerRun = kAlongDepth ? 1 : kPerWord<T>;
    const T* later = source + kRunsAhead * stride();
    __builtin_prefetch(later, 0, 2);
    CKT_CPU_UNROLL
    for (int i = 1; i < kRowsPerRun; ++i) {
      __builtin_prefetch(later + i * operand.depth_stride, 0, 2);
    }
  }

  template <class Layout>
  CKT_INLINE static float* place(const Layout& layout, int64_t run, int64_t step) {
    return kAlongDepth ? layout.at(run, step) : layout.at(step, run);
  }
};

template <class Source, class Layout>
__attribute__((noinline)) void copy_runs(const Source source, const Layout layout) {
  for (int64_t run = 0; run < source.count(); ++run) {
    const int64_t dense_length = run < source.dense_count() ? source.dense_length() : 0;
    int64_t step = 0;
    if constexpr (Source::kReadsTwoVectors) {
      for (; step + kLanes < dense_length; step += 2 * kLanes) {
        if (!Layout::kVectorsRunAlongDepth) source.prefetch_later_run(source.at(run, step));
        const auto [first, second] = source.operand.two_in_units(source.at(run, step));
        store(source.place(layout, run, step), first * source.operand.decoder.unit);
        store(source.place(layout, run, step) + kLanes, second * source.operand.decoder.unit);
      }
    }
    for (; step < dense_length; step += kLanes) {
      // A's rows are fetched ahead by the microkernel.
      if (!Layout::kVectorsRunAlongDepth) source.prefetch_later_run(source.at(run, step));
      store(source.place(layout, run, step), source.dense(source.at(run, step)));
    }
    for (; step < source.length(); step += kLanes) {
      store(source.place(layout, run, step), source.checked(run, step));
    }
  }
}

template <class Source, class Layout>
__attribute__((noinline)) void transpose_runs(const Source source, const Layout layout) {
  const int64_t target_stride = source.place(layout, 0, 1) - source.place(layout, 0, 0);
  for (int64_t run = 0; run < source.count(); run += kLanes) {
    const int64_t dense_length = run + kLanes <= source.dense_count() ? source.dense_length() : 0;
    int64_t step = 0;
    for (; step < dense_length; step += kLanes) {
      Vector block[kLanes];
      const auto* from = source.at(run, step);
      CKT_CPU_UNROLL
      for (int i = 0; i < kLanes; ++i, from += source.stride()) {
        source.prefetch_later_run(from);
        block[i] = source.dense(from);
      }
      transpose(block);
      float* target = source.place(layout, run, step);
      CKT_CPU_UNROLL
      for (int i = 0; i < kLanes; ++i) store(target + i * target_stride, block[i]);
    }
    for (; step < source.length(); step += kLanes) {
      Vector block[kLanes];
#pragma GCC unroll 1
      for (int i = 0; i < kLanes; ++i) {
        block[i] = run + i < source.count() ? source.checked(run + i, step) : Vector{};
      }
      transpose(block);
      float* target = source.place(layout, run, step);
      const int64_t steps = unknown(smaller<int64_t>(kLanes, source.length() - step));
      for (int i = 0; i < steps; ++i) store(target + i * target_stride, block[i]);
    }
  }
}

// The panels of a preshuffled B are padded, so their only ragged edge is in depth.
template <class T>
__attribute__((noinline)) void widen_panels(const Words<T> panels, const PackedPanels layout) {
  const int64_t whole_words = panels.depth / kPerWord<T>;
  for (int64_t line = 0; line < panels.lines; line += 2 * kLanes) {
    const int64_t in_panel = line % panels.depth_stride;
    const Words<T> panel = panels.panel(line - in_panel);
    const T* source = panel.data + in_panel;
    float* target = layout.at(line, 0);
#pragma GCC unroll 1
    for (int64_t word = 0; word < whole_words; ++word) {
      if constexpr (Words<T>::kReadsTwoVectors) {
        const auto [first, second] = panel.two_in_units(source);
        store(target, first * panel.decoder.unit);
        store(target + kLanes, second * panel.decoder.unit);
      } else {
        store(target, panel.dense_across(source));
        store(target + kLanes, panel.dense_across(source + kLanes));
      }
      source += kPerWord<T> * panel.depth_stride;
      target += kTileColumns;
    }
    if (whole_words == panel.words()) continue;
    for (int j = 0; j < 2 * kLanes && line + j < panels.lines; j += kLanes) {
      store(target + j, panel.across(in_panel + j, whole_words));
    }
  }
}

template <class T, class Layout>
CKT_INLINE void pack_elements(const Operand& operand, const Layout& layout) {
  constexpr bool kSameWay = Layout::kVectorsRunAlongDepth;
  if (operand.runs_along_depth() == kSameWay) {
    copy_runs(Runs<T, kSameWay>{Words<T>(operand)}, layout);
  } else {
    // This is the longest code, and would gain little from a second decoder.
    using Element = Conditional<kSameType<T, OcpByte>, AnyByte, T>;
    transpose_runs(Runs<Element, !kSameWay>{Words<Element>(operand)}, layout);
  }
}

// `Sum` is the type in which the operand's products are added.
template <class Sum, class Layout>
void pack(const Operand& operand, const Layout& layout) {
  with_operand_type<Sum>(operand.dtype, [&]<class T>(T) { pack_elements<T>(operand, layout); });
}

}  // namespace ckt::cpu::CKT_CPU_ISA
