// The matrix instructions, with each family's lane layout.
#pragma once

#include "ckt/arch/sim_engine.hpp"
#include "request.hpp"

namespace ckt::sim {

// Adds a * b to the lanes' sums, which `value` points to. Throws Fault.
void multiply(Family family, WaveRequests requests);

}  // namespace ckt::sim
