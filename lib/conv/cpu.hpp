// What selection and planning need of the CPU back end. The problem is as the caller gave it.
#pragma once

#include "candidate.hpp"

namespace ckt::conv_detail {

// Why the kernel cannot serve, or null. Its op, type and instruction set are known to suit.
const char* cpu_refusal(const Candidate& kernel, const Request& request);

// `wanted` may be of any kind. The estimate's schedule is the one that will run.
Estimate cpu_estimate(const Candidate& kernel, const Request& request, const Schedule& wanted,
                      int threads);

// The kernel is prepared. The result has elements, but they may be sums of nothing.
void run_on_cpu(Device& device, const Candidate& kernel, const Request& request,
                const Schedule& schedule);

}  // namespace ckt::conv_detail
