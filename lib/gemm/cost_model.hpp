// Estimates a kernel's time, well enough to rank kernels and schedules.
#pragma once
#include "candidate.hpp"
#include "ckt/host/machine.hpp"
#include "ckt/map/partition.hpp"

namespace ckt::gemm_detail {

// The blocks, or clusters, of this kernel that the chip holds at once.
inline uint32_t workers_of(const Machine& machine, const Candidate& kernel) {
  return larger(machine.compute_units / kernel.cluster_m, 1) * kernel.blocks_per_cu;
}

// How a kernel would serve a request.
struct Evaluation {
  Refusal refusal = Refusal::none;
  const GemmParams* refused = nullptr;
  int copies = 0;          // Of operands.
  Schedule schedule = {};  // The request's own, or the best if that is automatic.
  double seconds = 0;
};

Evaluation evaluate(const Machine& machine, const Candidate& kernel, const Request& request);

// For `tiles` of a problem that is not grouped.
map::Partition partition_of(const Machine& machine, const Candidate& kernel,
                            const GemmParams& problem, uint32_t tiles, const Schedule& schedule);

}  // namespace ckt::gemm_detail
