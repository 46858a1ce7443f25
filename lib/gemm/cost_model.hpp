// Estimates a kernel's time, well enough to rank kernels and schedules.
#pragma once
#include "candidate.hpp"
#include "ckt/host/tile_costs.hpp"

namespace ckt::gemm_detail {

// How a kernel would serve a request.
struct Evaluation {
  Refusal refusal = Refusal::none;
  const GemmParams* refused = nullptr;
  int copies = 0;           // Of operands.
  bool transposes = false;  // One of those.
  Schedule schedule = {};   // The request's own, or the best if that is automatic.
  double seconds = 0;
};

Evaluation evaluate(const Machine& machine, const Candidate& kernel, const Request& request);

tiled::Shape shape_of(const Candidate& kernel, const GemmParams& problem);

}  // namespace ckt::gemm_detail
