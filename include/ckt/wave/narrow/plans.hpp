// What the kernels for depthwise layers, narrow groups and stems are told. They see two axes, rows
// and columns. A position is a pixel of y, or in backward data one of a phase of dx.
#pragma once

#include "ckt/map/conv_taps.hpp"

namespace ckt::narrow {

// Of backward data, on each axis.
inline constexpr int kMaxPhases = 4;
// What a lane reads of a pixel for the matrix unit: four 16-bit channels.
inline constexpr int kPieceBytes = 8;
inline constexpr int kPieceChannels = 4;
// The matrix unit's rows, columns and depth.
inline constexpr int kFragment = 16;
inline constexpr int kPiecesPerStep = kFragment / kPieceChannels;
// An offset beyond any LDS. Addresses stop at a slot of zeros, so that is where it leads.
inline constexpr uint32_t kNowhere = 1u << 24;

// x or y, with all groups' channels in one run. Strides count elements. Within a tile, offsets are
// positive and fit 31 bits of bytes.
struct Tensor {
  void* data;
  int64_t image_stride;
  int32_t row_stride, column_stride;
  int64_t channel_stride;
  int32_t images, rows, columns;
  // Channels are adjacent, and what a block takes of a pixel is whole, aligned vectors.
  int32_t has_vectors;
};

// w, seen from the kernel: in backward data its outputs are the channels.
struct Filter {
  void* data;
  int64_t group_stride, output_stride, input_stride, row_stride, column_stride;
  int32_t groups, outputs, inputs, rows;
  FastDivisor columns;
};

struct Finish {
  const void* bias;
  int64_t bias_stride;
  int32_t bias_is_fp32;
  Activation activation;
  float clamp_low, clamp_high;
};

struct Place {
  int32_t image, row, column;
};

// Half the instructions of a FastDivisor, and exact for what is below 2^15, as all within LDS is.
struct SmallDivisor {
  uint32_t divisor, multiplier, shift;

  static constexpr SmallDivisor of(uint32_t divisor) {
    const uint32_t shift = 15 + FastDivisor::of(divisor).shift;
    return {divisor, static_cast<uint32_t>(ceil_div(uint64_t{1} << shift, divisor)), shift};
  }

  CKT_INLINE constexpr uint32_t quotient(uint32_t dividend) const {
    return dividend * multiplier >> shift;
  }
};

// Numbers the places of a box, columns fastest.
template <class Divisor>
struct BoxOf {
  Divisor rows, columns;
  uint32_t count;

  static constexpr BoxOf of(Place size) {
    return {Divisor::of(size.row), Divisor::of(size.column),
            uint32_t(size.image) * size.row * size.column};
  }

  CKT_INLINE constexpr Place operator[](uint32_t index) const {
    const uint32_t line = columns.quotient(index), image = rows.quotient(line);
    return {static_cast<int32_t>(image), static_cast<int32_t>(line - image * rows.divisor),
            static_cast<int32_t>(index - line * columns.divisor)};
  }
};

using Box = BoxOf<SmallDivisor>;
using Grid = BoxOf<FastDivisor>;

// A block keeps one job, which is some channels and their weights, and takes every workers-th tile.
// Jobs run fastest, so blocks that share cache lines run together.
struct Tiling {
  FastDivisor jobs;
  uint32_t workers;
  Grid tiles;
  Place size;

  CKT_INLINE constexpr Place origin(uint32_t tile) const {
    const Place at = tiles[tile];
    return {at.image * size.image, at.row * size.row, at.column * size.column};
  }
};

// The pixels that a tile of positions reads, as they lie in LDS. Each is `slots` vectors, or pieces
// if the tensor has no vectors; pixels outside the tensor, and spare slots, are zeros.
struct Window {
  Tensor tensor;
  int32_t first_row, first_column;  // For position 0.
  int32_t row_step, column_step;    // From one position to the next.
  Box pixels;
  SmallDivisor slots;
  SmallDivisor pieces_per_group;
  uint32_t slot_count;  // Written: whole waves of them, unless the kernel fetches ahead.
  uint32_t start;
  uint32_t pixel_bytes, row_bytes, image_bytes;

  CKT_INLINE constexpr uint32_t address(Place position) const {
    return start + position.image * image_bytes + position.row * row_step * row_bytes +
           position.column * column_step * pixel_bytes;
  }

  // Within a row. Split, a row at stride two has its even columns first and then its odd ones, so
  // that neighbouring positions read neighbouring pixels.
  CKT_INLINE constexpr uint32_t column_offset(uint32_t column, bool splits) const {
    if (!splits || column_step != 2) return column * pixel_bytes;
    return (column / 2 + column % 2 * ((pixels.columns.divisor + 1) / 2)) * pixel_bytes;
  }
};

// A phase's tap u is the filter's first + u * filter_step, and lies offset + u * spacing pixels
// beyond the position's own in the window.
struct PhaseTaps {
  int32_t count, first, filter_step, offset;
};

struct Axis {
  int32_t phases, spacing;
  PhaseTaps taps[kMaxPhases];
};

// Forward and backward data, but for stems' backward data.
struct HaloPlan {
  Tiling tiling;
  Window source;
  Axis down, across;
  Filter filter;
  Tensor result;
  Finish finish;
  uint32_t weights_start;
};

inline constexpr int kDepthwiseChannels = 32;  // Of a job, and two to a lane.
inline constexpr int kDepthwiseLanes = kDepthwiseChannels / 2;
// What a lane holds. Networks' images are mostly multiples of seven wide.
inline constexpr int kPatchRows = 2, kPatchColumns = 7;
// Taps that slide over one set of registers.
inline constexpr int kChainTaps = 7;

struct DepthwisePlan : HaloPlan {
  Box patches;
  // Taps this far apart in a row lie one position apart, and so form a chain.
  int32_t chain_step;
};

// Fragments of outputs that a wave holds.
inline constexpr int kOutputFragments = 4;
inline constexpr int kStemOutputs = kOutputFragments * kFragment;
inline constexpr int kGroupedOutputs = kStemOutputs / 2;
inline constexpr int kGroupedSumPitch = (kGroupedOutputs + 8) * sizeof(float);

// A wave notes where each of its positions is in the result, and in the window.
inline constexpr int kPlaceBytes = sizeof(int64_t) + sizeof(uint32_t);

struct GroupedPlan : HaloPlan {
  Box positions;
  // A job is these groups, or one of a single group's chunks of outputs.
  int32_t groups_per_job;
  FastDivisor chunks;
  int32_t fragments_per_group;
  // The depth is (phase, tap, piece), and each phase takes whole steps.
  uint32_t first_steps[kMaxPhases * kMaxPhases + 1];
  uint32_t offsets_start, sums_start, zeros_start, bias_start, places_start;
};

// Backward weight's fp32 sums, by (slot, tap, input, group, output).
struct Partials {
  float* data;
  uint32_t slots, slot_size;
  FastDivisor padded_outputs, groups, inputs;
  // The launch only adds the slots up, into the filter.
  int32_t is_adding_up;
};

// Sums that a block adds up.
inline constexpr int kSumsPerBlock = 16;

struct WeightPlan {
  Tiling tiling;
  Window x, dy;
  int32_t row_spacing, column_spacing;
  Filter filter;
  Partials partials;
};

// A team of kDepthwiseLanes sums one chain of taps, over its share of a tile's rows.
struct DepthwiseWeightPlan : WeightPlan {
  int32_t chain_step, chains_per_row, longest_chain;
  int32_t chains_per_job, shares;
  FastDivisor chain_sets;
  SmallDivisor tile_rows;
  uint32_t zeros_start, zeros_bytes;
};

// A wave sums one panel of a group's (tap, input) pairs for one chunk of its outputs, over its
// share of a tile's positions.
struct GroupedWeightPlan : WeightPlan {
  int32_t groups_per_job, panels_per_job, shares;
  FastDivisor panel_sets, chunks;
  FastDivisor runs_per_tap;
  uint32_t offsets_start, zeros_start;
};

inline constexpr int kStripPixels = 64;  // Of dy, that a wave multiplies at once.
inline constexpr int kStripDepth = 32;
inline constexpr int kStripPairs = 32;  // The most (tap of a row, channel) pairs.
// Neighbouring pixels that a lane adds up at once. An odd number spreads lanes over the banks.
inline constexpr int kStripBatch = 7;
// Of a pair's sums, with room for a batch to run over.
inline constexpr int kStripPitch = (kStripPixels + 8) * sizeof(float);

struct StemDataPlan {
  Tensor dy, dx;
  Filter filter;
  map::AxisTaps down;
  Grid items;  // By (image, strip, position down).
  uint32_t blocks;
  int32_t steps;  // For each row of taps.
  int32_t pairs, row_fragments;
  int32_t overlap;  // The pixels of dy that a strip shares with the one before.
  int32_t stride, pad;
  SmallDivisor channels;
  SmallDivisor period;  // Elements of dx for each pixel of dy.
  uint32_t sums_start;
};

}  // namespace ckt::narrow
