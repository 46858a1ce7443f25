// The facts that cost models and planners read.
#pragma once

#include "ckt/host/target.hpp"

namespace ckt {

// One part of a target. Rates are per compute unit and clock, unless named otherwise.
struct Machine {
  // Zero compute units means the target's usual number. For the CPU they are threads.
  Machine(const Target& target, int compute_units);

  Backend backend;
  int compute_units;
  int dies = 1;
  double clocks_per_second = 0;
  double flops_16_bit = 0;
  double flops_8_bit = 0;
  double flops_fp32 = 0;
  double cache_bytes = 0;
  double memory_bytes_per_second = 0;
};

}  // namespace ckt
