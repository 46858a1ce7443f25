// The packed kernel's copy of the source: a row for each pixel, with its taps side by side.
#pragma once

#include "ckt/cpu/conv/source.hpp"
#include "ckt/cpu/microkernel.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {

inline constexpr int64_t kStagingWords = 16 * 1024;

// Gives each of `width` positions from `x` on a row: the channels of each of the chunk's taps along
// x, then zeros to a whole vector. It may write up to a vector beyond the chunk's words.
inline void unfold_line(const ConvView& view, const PhaseAxis& axis, const Chunk& chunk,
                        const SourceLine& line, int64_t x, int64_t width, const PackedRows rows,
                        float* staging) {
  if (!line.data) return clear_rows(rows, 0, width, chunk.words);
  const int64_t words = ceil_div(line.channels, kPer), taps = chunk.x_taps;
  const int64_t first = axis.source_of(x, chunk.x_tap);
  const int64_t span = axis.source_of(x + width - 1, chunk.x_tap + taps - 1) - first + 1;
  const int64_t pitch = words < kLanes ? words : round_up(words, kLanes);
  const bool is_slow_to_read = words < kLanes || view.source.channel_stride != 1;
  if (is_slow_to_read && span < width * taps && span * pitch + kLanes <= kStagingWords) {
    // Read once for all the taps.
    read_pixels(view, line, first, 1, span, {staging, pitch});
    const bool taps_follow_on = axis.source_step == 1 && pitch == words;
    const int64_t runs = taps_follow_on ? 1 : taps, length = taps_follow_on ? chunk.words : words;
    const int64_t step = axis.step * pitch;
    for (int64_t run = 0; run < runs; ++run) {
      const float* from = staging + run * axis.source_step * pitch;
      float* to = rows.at(0, run * words);
      for (int64_t i = 0; i < width; ++i, from += step, to += rows.stride) {
        for (int64_t word = 0; word < length; word += kLanes) store(to + word, load(from + word));
      }
    }
  } else {
    for (int64_t tap = 0; tap < taps; ++tap) {
      read_pixels(view, line, first + tap * axis.source_step, axis.step, width,
                  {rows.at(0, tap * words), rows.stride});
    }
  }
  if (chunk.words % kLanes != 0) clear_rows({rows.at(0, chunk.words), rows.stride}, 0, width, 1);
}

// The lines that a chunk's taps along y read for a box, each kept once.
struct PatchLines {
  CKT_INLINE PatchLines(const PhaseAxis& axis, const Chunk& chunk, const Box& box)
      : shift(axis.shift),
        per_tap(smaller(shift, box.height)),
        count(box.height + (chunk.y_taps - 1) * per_tap) {}

  // From the box's first, as the chunk's first tap sees it.
  CKT_INLINE int64_t position_of(int64_t line) const {
    return per_tap == shift ? line : line / per_tap * shift + line % per_tap;
  }

  int64_t shift;
  int64_t per_tap;
  int64_t count;
};

// Calls action(line of the source, its index among the lines of all slabs) for a chunk's patch.
template <class Action>
CKT_INLINE void for_each_line(const ConvView& view, const ConvPhase& phase, const Chunk& chunk,
                              const Box& box, int64_t group, const Action& action) {
  const PatchLines lines(phase.y, chunk, box);
  for (int64_t slab = 0; slab < box.slabs; ++slab) {
    for (int64_t line = 0; line < lines.count; ++line) {
      action(line_of(view, phase, box.slab + slab, chunk.z_tap, box.y + lines.position_of(line),
                     chunk.y_tap, group, chunk.channel, chunk.channels),
             line * box.slabs + slab);
    }
  }
}

// Calls action(line of the source, slab, lines since the box's first) for a stacked chunk.
template <class Action>
CKT_INLINE void for_each_stacked_line(const ConvView& view, const ConvPhase& phase,
                                      const Chunk& chunk, const Box& box, int64_t group,
                                      const Action& action) {
  for (int64_t slab = 0; slab < box.slabs; ++slab) {
    for (int64_t line = 0; line < (box.height - 1) * phase.y.step + chunk.stacked; ++line) {
      action(
          line_of(view, phase, box.slab + slab, chunk.z_tap, box.y, line, group, 0, chunk.channels),
          slab, line);
    }
  }
}

// As unfold_line(), for all of a box's pixels and a stacked chunk. Each line is read once. What a
// copy writes beyond its run, the next tap's overwrites; after the last it stays.
__attribute__((noinline)) inline void unfold_stacked(const ConvView& view, const ConvPhase& phase,
                                                     const Chunk& chunk, const Box& box,
                                                     int64_t group, const PackedRows rows,
                                                     float* staging) {
  static_assert(kMostStackedWords <= kLanes);
  static_assert(kMostStackedStepWords * kMostBoxPixels + 2 * kMostWords <= kStagingWords);
  const int64_t words = ceil_div(chunk.channels, kPer), run = chunk.x_taps * words;
  const int64_t width = box.width, span = (width - 1) * phase.x.step + chunk.x_taps;
  const int64_t step = phase.x.step * words, y_step = phase.y.step;
  for_each_stacked_line(
      view, phase, chunk, box, group, [&](const SourceLine& line, int64_t slab, int64_t index) {
        if (line.data) {
          read_pixels(view, line, phase.x.source_of(box.x, 0), 1, span, {staging, words});
        } else {
          clear_rows({staging, 0}, 0, 1, span * words);
        }
        for (int64_t y = smaller(index / y_step, box.height - 1), tap = index - y * y_step;
             y >= 0 && tap < chunk.stacked; --y, tap += y_step) {
          for (int64_t word = 0; word < run; word += kLanes) {
            const float* from = staging + word;
            float* to = rows.at((y * box.slabs + slab) * width, tap * run + word);
#pragma GCC unroll 4
            for (int64_t i = 0; i < width; ++i, from += step, to += rows.stride)
              store(to, load(from));
          }
        }
      });
}

inline void add_patch(Fetches& fetches, const ConvView& view, const ConvPhase& phase,
                      const Chunk& chunk, const Box& box, int64_t group) {
  if (box.pixels() == 0) return;
  const auto add = [&](const SourceLine& line, auto...) {
    add_line(fetches, view, phase.x, box, line, chunk.x_tap, chunk.x_tap + chunk.x_taps - 1);
  };
  if (chunk.stacked > 1) return for_each_stacked_line(view, phase, chunk, box, group, add);
  for_each_line(view, phase, chunk, box, group, add);
}

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
