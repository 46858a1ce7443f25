// Estimates a kernel's time, well enough to rank kernels.
#pragma once

#include "candidate.hpp"
#include "ckt/host/target.hpp"

namespace ckt::gemm_detail {

// One part of a target. Rates are per compute unit and clock, unless named otherwise.
struct Machine {
  // Zero compute units means the target's usual number. For the CPU they are threads.
  Machine(const Target& target, int compute_units);

  int compute_units;
  int dies = 1;
  double clocks_per_second = 0;
  double flops_16_bit = 0;
  double flops_fp32 = 0;
  double cache_bytes = 0;
  double memory_bytes_per_second = 0;
};

double estimate_seconds(const Machine& machine, const Candidate& candidate,
                        const GemmParams& problem, const Fit& fit);

}  // namespace ckt::gemm_detail
