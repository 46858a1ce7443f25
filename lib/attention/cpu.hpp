// What selection and planning need of the CPU back end, for all three operations.
#pragma once

#include "candidate.hpp"

namespace ckt::attention_detail {

// `wanted` is automatic, data_parallel, or, but for the backward pass, split_k. The estimate's
// schedule is the one that will run.
Estimate cpu_estimate(const Candidate& kernel, const Request& request, const Schedule& wanted,
                      int threads);

// The whole operation, the append included. The problem is as the caller gave it, and may be empty.
void run_on_cpu(Device& device, const Candidate& kernel, const Request& request,
                const Schedule& schedule);

}  // namespace ckt::attention_detail
