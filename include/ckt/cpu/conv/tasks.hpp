// What convolution's schedulers, which are compiled once, ask of an instruction set's kernels.
#pragma once

#include "ckt/map/conv_taps.hpp"

namespace ckt::cpu {

// These bound a task's scratch memory.
inline constexpr int kMostBoxPixels = 1024;
inline constexpr int kMostChunkRows = 8;
inline constexpr int kMostDirectChannels = 16;
inline constexpr int kMostDirectProducts = 4096;  // Taps times channels.
inline constexpr int kMostFoldedChannels = 4;
inline constexpr int kMostStackedWords = 4;       // Of a pixel.
inline constexpr int kMostStackedStepWords = 12;  // From one position along x to the next.

// Chunks cut the channels at multiples of so many words.
inline constexpr int kChunkWordUnit = 16;

// All three directions in the forward one's terms: a `result` pixel's columns are sums over the
// taps and channels of `source` pixels. Backward data exchanges x with y, and w's entries with its
// channels. Backward weight reads `result`, and writes `filter`.
struct ConvView {
  const ConvParams* problem;
  ImageRef source;
  ImageRef filter;
  ImageRef result;  // Its axes' strides are from one position of a phase to the next.
  int32_t source_lengths[kConvAxes];
  int32_t filter_lengths[kConvAxes];
  int64_t images;
  int64_t groups;
  int64_t channels;  // In each group, as are the columns.
  int64_t columns;
  DType dtype;
  int32_t size;  // Of an element.
  // Backward data of very few channels makes a column of each channel of each tap along x. The
  // phases then have all of dx's positions along x, and one tap there, and the kernel adds each
  // tap's sums to the position that it meets.
  bool folds_taps = false;
};

// Whether the direct kernel's vectors hold whole groups of as many columns as channels. It then
// leaves each channel in its own lane, and rotates the sums within their groups.
CKT_INLINE bool rotates_groups(int64_t channels, int64_t columns, int64_t lanes) {
  return channels > 1 && channels == columns && lanes % channels == 0;
}

// Its source_step is positive. Tap u + period reads what tap u reads `shift` positions later.
struct PhaseAxis : map::TapRun {
  int32_t length;
  int32_t period;
  int32_t shift;

  CKT_INLINE int64_t source_of(int64_t position, int64_t tap) const {
    return origin + position * step + tap * source_step;
  }

  // The direct kernel copies a plane of slots for each set of taps that share their pixels.
  CKT_INLINE int32_t planes(int64_t positions) const {
    return shift > positions ? count : smaller(period, count);
  }
  CKT_INLINE int64_t slots(int64_t positions) const {
    return positions + int64_t{(count - 1) / planes(positions)} * shift;
  }
};

// Some of a sum's taps and channels. Its taps along y are a period apart, so they share one copy of
// the source. Each of them has `words`: a run of channels for each tap along x.
struct Chunk {
  int32_t z_tap;
  int32_t y_tap, y_taps;
  int32_t x_tap, x_taps;
  int32_t channel, channels;
  int32_t words;
  int32_t phase;
  int64_t first_word;  // In a panel of packed filters.
  // A stem's runs are so short that all its taps along y lie side by side too, as if they were one.
  int32_t stacked = 1;

  CKT_INLINE int32_t all_y_taps() const { return y_taps * stacked; }
  CKT_INLINE int64_t y_tap_of(int64_t index, int32_t period) const {
    return y_tap + index * (stacked > 1 ? 1 : period);
  }
};

struct ConvPhase {
  PhaseAxis z, y, x;
  int64_t result_offset;
  int64_t first_tap;  // The taps of all earlier phases.

  CKT_INLINE int64_t taps() const { return int64_t{z.count} * y.count * x.count; }

  CKT_INLINE int64_t offset_in(const ImageRef& filter, int64_t z_tap, int64_t y_tap,
                               int64_t x_tap) const {
    return (z.first + z_tap * z.filter_step) * filter.axis_strides[0] +
           (y.first + y_tap * y.filter_step) * filter.axis_strides[1] +
           (x.first + x_tap * x.filter_step) * filter.axis_strides[2];
  }
};

// Pixels of a phase. A slab is an image, or in three dimensions one z of it. The pixels go by y,
// then slab, then x, so that the next tap along y is the same distance on for all of them.
struct Box {
  int64_t slab, slabs;
  int64_t y, height;
  int64_t x, width;

  CKT_INLINE int64_t pixels() const { return slabs * height * width; }
};

// Cuts the longest phase into boxes like `whole`.
struct BoxGrid {
  Box whole;
  int64_t down;
  int64_t across;
  int64_t count;

  // It may have no pixels in a shorter phase.
  CKT_INLINE Box box(const ConvView& view, const ConvPhase& phase, int64_t index) const {
    const int64_t slab = index / across / down * whole.slabs;
    const int64_t y = index / across % down * whole.height, x = index % across * whole.width;
    const auto clipped = [](int64_t most, int64_t left) __attribute__((always_inline)) {
      return larger<int64_t>(smaller(most, left), 0);
    };
    return {slab, clipped(whole.slabs, view.images * phase.z.length - slab),
            y,    clipped(whole.height, phase.y.length - y),
            x,    clipped(whole.width, phase.x.length - x)};
  }
};

// The direct kernel counts the columns of all groups together, as those of group 0.
struct Columns {
  int64_t group;
  int64_t first;
  int64_t count;
};

// A panel has all the words of a tile's columns. Each group starts a new one.
struct PackedFilters {
  float* data;
  int64_t panel_stride;
  int64_t group_stride;
};

struct ImageTask {
  const ConvView& view;
  const ConvPhase& phase;
  const Chunk* chunks;
  int64_t chunk_count;
  PackedFilters filters;  // With no data, the packed kernel packs its own as it goes.
  Box box;
  Columns columns;
  // What the thread is likely to be given next, or no pixels.
  Box next_box;
  Columns next_columns;
};

// Sums over some boxes. `target` is w, or a split's partial sums.
struct WeightTask {
  const ConvView& view;
  const ConvPhase& phase;
  const Chunk* chunk;
  const BoxGrid& grid;
  int64_t first_box;
  int64_t end_box;
  Columns columns;
  ImageRef target;
  DType target_dtype;
};

// Dense fp32 copies of w, one for each split, by group, filter, tap and channel.
struct PartialFilters {
  float* data;
  int64_t splits;
  int64_t split_stride;
};

struct ConvKernel {
  // The direct kernel has no chunks, and its tile is one vector wide.
  bool is_direct;
  int32_t per_word;
  int32_t row_unit;
  int32_t tile_columns;
  int32_t word_unit;   // Each y tap of a chunk is padded to this.
  int32_t most_words;  // Of one y tap of a chunk.
  // Multiply-adds in a cycle.
  double rate;
  // The same set's packed kernel, which writes the sums of nothing.
  const ConvKernel* packed;

  void (*pack_filters)(const ConvView&, const ConvPhase&, const Chunk*, const Columns&,
                       const PackedFilters&);
  void (*convolve)(const ImageTask&);
  void (*sum_weights)(const WeightTask&);
  // Writes these filters of w, counted through all groups.
  void (*add_splits)(const ConvView&, const PartialFilters&, int64_t first, int64_t end);
};

// `launch` is what the entry point was given.
void run_conv(const ConvKernel& kernel, const void* launch);

}  // namespace ckt::cpu
