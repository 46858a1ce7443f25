// Turns a choice of GPU kernel and schedule into launches.
#pragma once

#include "candidate.hpp"
#include "parts.hpp"

namespace ckt::conv_detail {

// The result has elements. A launch of an implicit GEMM has at most `most_pixels`.
void run_on_gpu(Device& device, const Machine& machine, const Candidate& kernel,
                const Request& request, const Schedule& schedule, Stream stream,
                double most_pixels = kMaxPixels);

}  // namespace ckt::conv_detail
