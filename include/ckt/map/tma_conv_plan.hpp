// The argument of Hopper's own convolution kernels.
#pragma once

#include "ckt/map/conv_plan.hpp"

namespace ckt::map {

// The gathered operand's map is in im2col mode. A box is a run of pixels that starts anywhere, and
// goes on through rows and images; each pixel is read at the same offsets along the axes. w's map
// has the dimensions (channel, filter, tap, group).
struct TmaConvPlan : TmaGemmPlan {
  ConvGeometry geometry;
  // The last axes, which the map has. Zero: the problem is a plain GEMM, and has its maps.
  int32_t mapped_axes;
  // Where position 0 reads the source at offset 0, which is the least.
  int32_t corners[kConvAxes];
};

}  // namespace ckt::map
