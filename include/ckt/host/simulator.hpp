// What the simulator offers beyond a Device. See docs/simulator.md.
#pragma once

#include <cstdint>
#include <vector>

#include "ckt/host/errors.hpp"

namespace ckt {

// A call that is too large to simulate, which a caller may send to another device.
struct SimulatorLimitError : UnsupportedError {
  using UnsupportedError::UnsupportedError;
};

struct SimulatorCounts {
  uint64_t bank_conflicts = 0;        // Extra LDS cycles.
  uint64_t matrix_instructions = 0;   // One per wave, not per lane.
  uint64_t lds_bytes = 0;             // Loaded and stored.
  uint64_t global_bytes = 0;          // Loaded and stored.
  uint64_t store_bank_conflicts = 0;  // Those of bank_conflicts that stores have.
};

// The running totals of this thread's launches.
SimulatorCounts simulator_counts();

// For huge problems over sparse mappings: this thread's launches run only these workgroups, and
// check_work passes. Indices past a grid are skipped. An empty list restores all.
void simulate_only(std::vector<uint32_t> blocks);

// A launch calls `check` on its own thread, about every 50 ms. What that throws ends the launch,
// whose earlier stores stay written. It may itself run the simulator.
void set_simulator_interruption(void (*check)());

}  // namespace ckt
