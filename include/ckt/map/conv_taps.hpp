// Which taps meet which positions along one axis of a convolution.
//
// Backward data is one problem of stride one for each phase: the input positions that are equal
// modulo the stride all meet the same taps, so none multiplies a zero between two of dy's values.
#pragma once

#include "ckt/core/conv_params.hpp"
#include "ckt/core/fast_divisor.hpp"

namespace ckt::map {

// With its tap u, position i reads the source at origin + i * step + u * source_step, and the
// filter at first + u * filter_step. The source is x, or dy in backward data.
struct TapRun {
  int32_t count;
  int32_t first;
  int32_t filter_step;
  int32_t origin;
  int32_t step;
  int32_t source_step;
};

struct AxisTaps {
  ConvAxis axis;
  // Position i of phase p is the result's i * phases.divisor + p, if it has that.
  FastDivisor phases;
  FastDivisor positions;  // Of the longest phase.
  // For backward data: gcd(stride, dilation); the stride and the dilation over it; and the inverse
  // of the last modulo the one before.
  FastDivisor common;
  FastDivisor period;
  int32_t reduced_dilation = 1;
  int32_t inverse = 0;

  // The axis has an input and an output.
  static constexpr AxisTaps of(const ConvAxis& axis, ConvDirection direction) {
    AxisTaps taps{axis, {}, FastDivisor::of(axis.output), {}, {}};
    if (direction != ConvDirection::backward_data) return taps;
    taps.phases = FastDivisor::of(smaller(axis.stride, axis.input));
    taps.positions = FastDivisor::of(ceil_div(axis.input, axis.stride));
    // Euclid's algorithm, keeping each remainder as a multiple of the dilation.
    int64_t remainders[] = {axis.stride, axis.dilation}, multiples[] = {0, 1};
    int last = 1;
    for (; remainders[last]; last ^= 1) {
      const int64_t quotient = remainders[last ^ 1] / remainders[last];
      remainders[last ^ 1] -= quotient * remainders[last];
      multiples[last ^ 1] -= quotient * multiples[last];
    }
    const auto common = static_cast<int32_t>(remainders[last ^ 1]);
    const int32_t period = axis.stride / common;
    taps.common = FastDivisor::of(common);
    taps.period = FastDivisor::of(period);
    taps.reduced_dilation = axis.dilation / common;
    taps.inverse = static_cast<int32_t>((multiples[last ^ 1] % period + period) % period);
    return taps;
  }

  // Forward, and backward weight.
  CKT_INLINE constexpr TapRun all() const {
    return {axis.filter, 0, 1, -axis.pad, axis.stride, axis.dilation};
  }

  // Backward data. It may have no taps.
  CKT_INLINE constexpr TapRun of_phase(uint32_t phase) const {
    const uint32_t shifted = phase + axis.pad;
    const uint32_t reduced = common.quotient(shifted);
    const uint32_t residue = reduced - period.quotient(reduced) * period.divisor;
    const auto first = static_cast<int32_t>(
        CKT_RARELY(inverse > 1) ? uint64_t{residue} * inverse % period.divisor : residue);
    if (reduced * common.divisor != shifted || first >= axis.filter) return {0, 0, 1, 0, 1, 0};
    const int32_t span = static_cast<int32_t>(reduced) - first * reduced_dilation;
    const auto distance = static_cast<int32_t>(period.quotient(span < 0 ? -span : span));
    return {static_cast<int32_t>(period.quotient(axis.filter - 1 - first)) + 1,
            first,
            static_cast<int32_t>(period.divisor),
            span < 0 ? -distance : distance,
            1,
            -reduced_dilation};
  }
};

}  // namespace ckt::map
