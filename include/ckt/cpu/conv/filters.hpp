// Packs w into GEMM's panels, chunk after chunk.
#pragma once

#include "ckt/cpu/conv/source.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {

// The matrix unit takes kLanes words at a time.
inline constexpr int kWordUnit = kHasMatrixUnit ? kLanes : 1;

CKT_INLINE PackedPanels panels_of(const PackedFilters& filters, int64_t group, const Chunk& chunk) {
  return {filters.data + group * filters.group_stride + chunk.first_word * kTileColumns,
          filters.panel_stride};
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
        const int64_t first = larger<int64_t>(smaller(tap, taps.lines - kLanes), 0);
        Vector block[kLanes];
        Words<T> own = taps;
        own.data += column * column_stride;
        for (int i = 0; i < present; ++i, own.data += column_stride) {
          block[i] = own.across(first, word);
        }
        for (int64_t i = present; i < kLanes; ++i) block[i] = Vector{};
        transpose(block);
        for (const int64_t end = smaller(first + kLanes, taps.lines); tap < end; ++tap) {
          if (places[tap] >= 0) store(target + places[tap] * kTileColumns, block[tap - first]);
        }
      }
    }
  }
}

// `columns` start a panel.
inline void pack_filters(const ConvView& view, const ConvPhase& phase, const Chunk* of_chunk,
                         const Columns& columns, const PackedFilters& filters) {
  const Chunk& chunk = *of_chunk;
  const ImageRef& w = view.filter;
  const int64_t corner = columns.group * w.group_stride + columns.first * w.entry_stride +
                         chunk.channel * w.channel_stride;
  const int64_t words = ceil_div(chunk.channels, kPer), pitch = round_up(chunk.words, kWordUnit);
  const PackedPanels panels = {panels_of(filters, columns.group, chunk).at(columns.first, 0),
                               filters.panel_stride};
  const auto for_each_tap = [&](const auto& action) {
    for (int64_t y = 0; y < chunk.y_taps; ++y) {
      for (int64_t x = 0; x < chunk.x_taps; ++x) {
        action(phase.offset_in(w, chunk.z_tap, chunk.y_tap + y * phase.y.period, chunk.x_tap + x),
               y * pitch + x * words);
      }
    }
  };

  int64_t least = INT64_MAX, most = INT64_MIN;
  for_each_tap([&](int64_t offset, int64_t) {
    least = smaller(least, offset);
    most = larger(most, offset);
  });
  constexpr int64_t kMostSpan = 64;
  const int64_t span = most - least + 1, taps = chunk.y_taps * chunk.x_taps;
  const bool are_taps_adjacent =
      w.axis_strides[2] == 1 && (chunk.y_taps == 1 || w.axis_strides[1] >= view.filter_lengths[2]);
  if (are_taps_adjacent && w.entry_stride != 1 && w.channel_stride != 1 && taps >= 3 &&
      span <= smaller(kMostSpan, 3 * taps)) {
    int32_t places[kMostSpan];
    for (int64_t i = 0; i < span; ++i) places[i] = -1;
    for_each_tap([&](int64_t offset, int64_t word) { places[offset - least] = word; });
    const Operand first_column = {element_of(view, w, corner + least),
                                  1,
                                  w.channel_stride,
                                  span,
                                  chunk.channels,
                                  view.dtype,
                                  view.size};
    with_element(view.dtype, [&]<class T>(T) {
      transpose_taps(Words<T>(first_column), places, columns.count, w.entry_stride, panels);
    });
  } else {
    for_each_tap([&](int64_t offset, int64_t word) {
      pack_words({element_of(view, w, corner + offset), w.entry_stride, w.channel_stride,
                  columns.count, chunk.channels, view.dtype, view.size},
                 PackedPanels{panels.at(0, word), panels.stride});
    });
  }
  for (int64_t y = 0; kHasMatrixUnit && y < chunk.y_taps; ++y) {
    PackedPanels{panels.at(0, y * pitch), panels.stride}.pad_depth(columns.count, chunk.words);
  }
}

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
