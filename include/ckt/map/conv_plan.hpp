// A convolution as the GEMM that a GPU runs. A pixel is a position of an image; the last axis runs
// fastest, for pixels and taps alike.
//
//                     rows                 columns            depth              gathered
//   forward           y's pixels           filters            (tap, channel)     A, from x
//   backward data     a phase's pixels     channels           (tap, filter)      A, from dy
//   backward weight   filters              (tap, channel)     y's pixels         B, from x
//
// A batch's outer index is the group, and its inner one the phase.
#pragma once

#include "ckt/map/conv_taps.hpp"
#include "ckt/map/gemm_plan.hpp"

namespace ckt::map {

struct Pixel {
  uint32_t image;
  int32_t positions[kConvAxes];
};

struct PhaseTaps {
  TapRun runs[kConvAxes];

  CKT_INLINE constexpr int32_t count() const {
    return runs[0].count * runs[1].count * runs[2].count;
  }
};

// A launch has fewer than 2^31 pixels, taps, phases and (tap, channel) pairs.
struct ConvGeometry {
  AxisTaps axes[kConvAxes];
  // The gathered tensor, and w where it is read. In both, channels are adjacent, each pixel's or
  // tap's start on kVectorBytes and are padded with zeros to whole vectors, and no stride is
  // negative.
  ImageRef source;
  ImageRef filter;
  int32_t source_lengths[kConvAxes];
  int32_t source_channels;  // In each group.
  // What one tap takes of the depth, or of the columns: `source_channels`, rounded up to whole
  // vectors for a wave kernel and to whole lines for Hopper's. The excess counts as zeros.
  FastDivisor tap_pitch;
  uint32_t phases;  // Of all axes together.
  // Zero promises that each input's groups span under 2^30 bytes, and saves wave kernels a test.
  uint32_t may_be_far;

  CKT_INLINE constexpr Pixel pixel(uint32_t index) const {
    Pixel pixel{};
    CKT_UNROLL
    for (int a = kConvAxes - 1; a >= 0; --a) {
      const uint32_t outer = axes[a].positions.quotient(index);
      pixel.positions[a] = static_cast<int32_t>(index - outer * axes[a].positions.divisor);
      index = outer;
    }
    pixel.image = index;
    return pixel;
  }

  // Along one axis.
  CKT_INLINE constexpr uint32_t phase_along(int axis, uint32_t phase) const {
    CKT_UNROLL
    for (int a = kConvAxes - 1; a > axis; --a) phase = axes[a].phases.quotient(phase);
    return phase - axes[axis].phases.quotient(phase) * axes[axis].phases.divisor;
  }

  template <ConvDirection kDirection>
  CKT_INLINE constexpr PhaseTaps taps(uint32_t phase) const {
    PhaseTaps taps{};
    CKT_UNROLL
    for (int a = 0; a < kConvAxes; ++a) {
      taps.runs[a] = kDirection == ConvDirection::backward_data
                         ? axes[a].of_phase(phase_along(a, phase))
                         : axes[a].all();
    }
    return taps;
  }

  // Backward data: which of dx's pixels a row of a phase is, or -1 if the phase is too short.
  CKT_INLINE constexpr int64_t input_pixel(uint32_t phase, uint32_t row) const {
    const Pixel at = pixel(row);
    int64_t index = at.image;
    bool exists = true;
    CKT_UNROLL
    for (int a = 0; a < kConvAxes; ++a) {
      const int32_t position = at.positions[a] * axes[a].axis.stride + phase_along(a, phase);
      exists &= position < axes[a].axis.input;
      index = index * axes[a].axis.input + position;
    }
    return exists ? index : -1;
  }
};

// `problem.out` is a matrix for each group, whose rows are y's pixels, all of dx's, or filters. In
// backward weight, `problem.a` is dy, with its rows adjacent, aligned and padded as above. With
// more than one phase, no tile is shared, and an item's depth is its own phase's, not `problem.k`.
struct ConvPlan : GemmPlan {
  ConvGeometry geometry;
};

}  // namespace ckt::map
