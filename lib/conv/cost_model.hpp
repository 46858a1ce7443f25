// Whether a kernel can serve, and its time, well enough to rank kernels and schedules.
#pragma once

#include "candidate.hpp"

namespace ckt::conv_detail {

struct Evaluation {
  Estimate estimate;
  const char* refusal = nullptr;
  int copied_inputs = 0;
  bool copies_result = false;
};

// The kernel is of the problem's op and type. The schedule is `wanted` where the kernel and the
// problem allow it, or the best if that is automatic.
Evaluation evaluate(const Machine& machine, const Candidate& kernel, const Request& request,
                    const Schedule& wanted);

}  // namespace ckt::conv_detail
