// Reshapes a problem for an implicit-GEMM kernel, without moving any element.
#pragma once

#include <functional>

#include "request.hpp"

namespace ckt::conv_detail {

// Leaves room for a cluster's tile past the edge.
inline constexpr double kMaxPixels = 0x1p31 - 1024;

// Cuts the problem by images, else along an axis, until y has at most `most_pixels` pixels, or dx
// has. Backward weight's parts must be summed; in the
// other directions each writes its own elements.
void for_each_part(const ConvParams& problem, double most_pixels,
                   const std::function<void(const ConvParams&)>& action);

bool needs_cutting(const ConvParams& problem, double most_pixels);

// A 1x1 filter at stride 1, with no padding.
bool is_pointwise(const ConvParams& problem);

// If the problem is pointwise, its images and axes merge into the last axis as far as strides
// allow.
ConvParams collapsed(const ConvParams& problem);

}  // namespace ckt::conv_detail
