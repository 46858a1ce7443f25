// Counts LDS bank conflicts. docs/simulator.md gives the source of each rule.
#pragma once

#include <vector>

#include "ckt/arch/sim_engine.hpp"
#include "request.hpp"

namespace ckt::sim {

// How one LDS instruction serves a wave: in phases, within which lanes compete for banks.
class BankRule {
 public:
  BankRule(Family family, uint32_t bytes, bool is_store);

  // The cycles beyond one a phase. Lanes with the same address share a cycle.
  int extra_cycles(WaveRequests requests) const;

 private:
  int log2_bytes_;
  // Accesses are aligned, so two of them share all of their banks or none: a slot.
  uint32_t slots_;
  std::vector<std::vector<int>> phases_;
};

}  // namespace ckt::sim
