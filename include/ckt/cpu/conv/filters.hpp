// Packs w into GEMM's panels, chunk after chunk.
#pragma once

#include "ckt/cpu/conv/source.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {

// The matrix unit takes kLanes words at a time.
inline constexpr int kWordUnit = kHasMatrixUnit ? kLanes : 1;

// The chunk's words in the panel that these columns start.
CKT_INLINE float* panel_of(const PackedFilters& filters, const Chunk& chunk,
                           const Columns& columns) {
  return PackedPanels{filters.data + columns.group * filters.group_stride, filters.panel_stride}.at(
      columns.first, chunk.first_word);
}

CKT_INLINE int64_t panel_size(const Chunk& chunk) {
  return int64_t{chunk.y_taps} * round_up(chunk.words, kWordUnit) * kTileColumns;
}

// For a channels-first w, in which only the taps are adjacent. The lines of `taps` are those of the
// first column. `places` has each one's first word in the chunk, or -1 if it is another chunk's.
template <class T>
__attribute__((noinline)) void transpose_taps(const Words<T> taps, const int32_t* places,
                                              int64_t columns, int64_t column_stride,
                                              const PackedPanels panels) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t present = unknown(smaller<int64_t>(kLanes, columns - column));
    for (int64_t word = 0; word < taps.words(); ++word) {
      float* const target = panels.at(column, word);
      for (int64_t tap = 0; tap < taps.lines;) {
        const int64_t first = block_with(tap, taps.lines);
        const int64_t end = smaller(first + kLanes, taps.lines);
        Vector turned[kLanes];
        if (present == kLanes && word < taps.depth / kPer) {
          Vector block[kLanes];
          read_transposed(taps, taps.at(first, word) + column * column_stride, column_stride,
                          block);
          CKT_CPU_UNROLL
          for (int i = 0; i < kLanes; ++i) turned[i] = block[i];
        } else {
          Words<T> own = taps;
          own.data += column * column_stride;
          for (int i = 0; i < unknown(kLanes); ++i, own.data += column_stride) {
            turned[i] = i < present ? own.across(first, word) : Vector{};
          }
          transpose(turned);
        }
        for (; tap < end; ++tap) {
          if (places[tap] >= 0) store(target + places[tap] * kTileColumns, turned[tap - first]);
        }
      }
    }
  }
}

// Calls action(columns by channels of w, first word in the chunk) for each of the chunk's taps.
template <class Action>
CKT_INLINE void for_each_tap(const ConvView& view, const ConvPhase& phase, const Chunk& chunk,
                             const Columns& columns, const Action& action) {
  const ImageRef& w = view.filter;
  const int64_t corner = columns.group * w.group_stride + columns.first * w.entry_stride +
                         chunk.channel * w.channel_stride;
  const int64_t words = ceil_div(chunk.channels, kPer);
  const int64_t pitch = chunk.stacked > 1 ? chunk.x_taps * words : round_up(chunk.words, kWordUnit);
  for (int64_t y = 0; y < chunk.all_y_taps(); ++y) {
    for (int64_t x = 0; x < chunk.x_taps; ++x) {
      const int64_t tap =
          phase.offset_in(w, chunk.z_tap, chunk.y_tap_of(y, phase.y.period), chunk.x_tap + x);
      action(Operand{element_of(view, w, corner + tap), w.entry_stride, w.channel_stride,
                     columns.count, chunk.channels, view.dtype, view.size},
             y * pitch + x * words);
    }
  }
}

CKT_INLINE bool has_only_adjacent_taps(const ImageRef& w) {
  return w.axis_strides[2] == 1 && w.entry_stride != 1 && w.channel_stride != 1;
}

// What pack_chunk() will read.
inline void add_chunk(Fetches& fetches, const ConvView& view, const ConvPhase& phase,
                      const Chunk& chunk, const Columns& columns) {
  const bool share_lines = has_only_adjacent_taps(view.filter);
  for_each_tap(view, phase, chunk, columns, [&](Operand tap, int64_t word) {
    if (share_lines && word > 0) return;
    if (share_lines) {
      const bool along_depth = tap.runs_along_depth();
      int64_t& stride = along_depth ? tap.depth_stride : tap.line_stride;
      // Unless the tap's neighbours in a run are far more than its own chunk reads.
      if (stride < 1 || stride > 4 * chunk.x_taps * chunk.all_y_taps()) return;
      (along_depth ? tap.depth : tap.lines) *= stride;
      stride = 1;
    }
    fetches.add(tap);
  });
}

inline void pack_chunk(const ConvView& view, const ConvPhase& phase, const Chunk& chunk,
                       const Columns& columns, const PackedPanels panels) {
  const ImageRef& w = view.filter;
  const char *least = nullptr, *most = nullptr;
  for_each_tap(view, phase, chunk, columns, [&](const Operand& tap, int64_t word) {
    least = word == 0 ? tap.data : smaller(least, tap.data);
    most = word == 0 ? tap.data : larger(most, tap.data);
  });
  constexpr int64_t kMostSpan = 64;
  const int64_t span = (most - least) / view.size + 1, taps = chunk.all_y_taps() * chunk.x_taps;
  // Two taps must not have the same place.
  const bool are_apart = chunk.all_y_taps() == 1 || w.axis_strides[1] >= view.filter_lengths[2];
  if (has_only_adjacent_taps(w) && are_apart && taps >= 3 && span <= smaller(kMostSpan, 3 * taps)) {
    int32_t places[kMostSpan];
    for (int64_t i = 0; i < span; ++i) places[i] = -1;
    for_each_tap(view, phase, chunk, columns, [&](const Operand& tap, int64_t word) {
      places[(tap.data - least) / view.size] = word;
    });
    const Operand first_column = {least,          1,          w.channel_stride, span,
                                  chunk.channels, view.dtype, view.size};
    with_element(view.dtype, [&]<class T>(T) {
      transpose_taps(Words<T>(first_column), places, columns.count, w.entry_stride, panels);
    });
  } else {
    for_each_tap(view, phase, chunk, columns, [&](const Operand& tap, int64_t word) {
      pack_words(tap, PackedPanels{panels.at(0, word), panels.stride});
    });
  }
  for (int64_t y = 0; kHasMatrixUnit && y < chunk.y_taps; ++y) {
    const PackedPanels row = {panels.at(0, y * round_up(chunk.words, kWordUnit)), panels.stride};
    row.pad_depth(columns.count, chunk.words);
  }
}

// `columns` start a panel.
inline void pack_filters(const ConvView& view, const ConvPhase& phase, const Chunk* chunk,
                         const Columns& columns, const PackedFilters& filters) {
  pack_chunk(view, phase, *chunk, columns,
             {panel_of(filters, *chunk, columns), filters.panel_stride});
}

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
