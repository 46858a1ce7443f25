// Runs the workgroups of a launch, one fibre per lane.
#pragma once

#include <span>
#include <string>

#include "ckt/arch/sim_engine.hpp"
#include "ckt/host/device.hpp"
#include "ckt/host/simulator.hpp"

namespace ckt::sim {

// The table that kernels call.
extern const Engine kEngine;

// Runs `blocks` in that order on this thread, and adds to `counts`. Throws SimulationError.
void run_workgroups(const std::string& kernel_name, const KernelEntry& entry, const Launch& launch,
                    std::span<const uint32_t> blocks, SimulatorCounts& counts);

}  // namespace ckt::sim
