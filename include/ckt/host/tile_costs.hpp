// What one GPU kernel's tiles cost on one problem, under each way to deal them out.
#pragma once

#include "ckt/host/selection.hpp"
#include "ckt/host/tiling.hpp"
#include "ckt/map/partition.hpp"

namespace ckt::tiled {

// What the costs depend on, of a GEMM or of a problem that runs as one.
struct Shape {
  int64_t m;
  int64_t k;
  // From line to line of each operand, in elements.
  int64_t pitch_a;
  int64_t pitch_b;
  double out_bytes;  // Of an element.
  // Rows of whole vectors, which are at most scaled.
  bool stores_plainly;
  // Against a GEMM's: the loads of a step, and all of it.
  double load_cost = 1;
  double step_cost = 1;
};

class TileCosts {
 public:
  TileCosts(const Machine& machine, const Tiling& kernel, const Shape& shape);

  map::Partition partition(uint32_t tiles, const Schedule& schedule) const;

  // Of a call that moves `bytes` of operands and results through memory.
  double seconds(double whole_tiles, double bytes) const;
  double seconds(const map::Partition& partition, double bytes) const;
  // With the schedule that is wanted, or the best if that is automatic.
  Estimate estimate(double tiles, double bytes, const Schedule& wanted) const;

 private:
  // For `units` of work of `steps` each, which store `bytes` an element.
  double clocks(double units, double steps, double bytes) const;
  double piece_clocks(double bytes) const;
  double slot_seconds() const;
  double with_memory(double clocks, double bytes) const;

  const Machine& machine_;
  const Tiling& kernel_;
  double clusters_;
  uint32_t steps_;
  double step_clocks_;
  double elements_;  // Of one block's tile.
  double out_bytes_;
};

}  // namespace ckt::tiled
