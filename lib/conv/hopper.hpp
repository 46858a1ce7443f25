// What selection and planning need of the `tma` kernels.
//
// `problem` is one launch's, as the kernel finds it: copied, cut and collapsed (see placement.hpp).
// It has products. In the tensors that are read, strides are positive, x's and y's groups follow on
// in each pixel, and w's taps are evenly spaced, by the last axis's stride.
#pragma once

#include "candidate.hpp"
#include "ckt/host/launches.hpp"
#include "ckt/map/conv_plan.hpp"

namespace ckt::conv_detail {

// Why the kernel cannot serve, or null. Its op and type are known to suit. A tensor that will be in
// workspace has a null address.
const char* hopper_refusal(const Candidate& kernel, const ConvParams& problem,
                           const map::ConvGeometry& geometry);

// Adds the launch of the plan's `workers` clusters. The planner adds `reduce` after it.
void launch_on_hopper(Launches& launches, const Candidate& kernel, const ConvParams& problem,
                      const map::ConvPlan& plan);

}  // namespace ckt::conv_detail
