// What selection and planning need of the `direct` kernels. The problem is as the caller gave it,
// of any strides and size, and has products. tensors.hpp copies tensors in and out, and prices
// that.
#pragma once

#include "candidate.hpp"
#include "tensors.hpp"

namespace ckt::conv_detail {

// Why the kernel cannot serve, or null. Its op and type are known to suit.
const char* narrow_refusal(const Candidate& kernel, const Request& request);

// Of the whole call, its copies included. `wanted` may be of any kind, and the estimate's schedule
// is the one that will run.
Estimate narrow_estimate(const Machine& machine, const Candidate& kernel, const Request& request,
                         const Schedule& wanted);

// Adds all of the call's launches. The extents of x, w, y and the bias are noted, and the amount of
// work is checked.
void launch_narrow(Launches& launches, const Machine& machine, const Candidate& kernel,
                   const Request& request, const Schedule& schedule);

}  // namespace ckt::conv_detail
