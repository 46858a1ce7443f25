// Fills the plan of a GEMM, or of a problem that runs as one, for each of its launches.
#pragma once

#include "ckt/host/tile_costs.hpp"
#include "ckt/map/gemm_plan.hpp"

namespace ckt::tiled {

// What a plan's tile numbers can count.
inline constexpr int64_t kMaxTiles = (int64_t{1} << 31) - 1;

// It has no work yet.
map::GemmPlan blank_plan(const Tiling& kernel, const map::Problem& problem);

// Numbers the tiles of a batch of the plan's problem.
void order_tiles(map::GemmPlan& plan, const Machine& machine, const Tiling& kernel,
                 uint32_t inner_batch);

// The launches of one schedule. There are at most two slots a worker, so split-K may need several.
class Passes {
 public:
  Passes(const Machine& machine, const Tiling& kernel, const Shape& shape, const Schedule& schedule,
         uint32_t tiles);

  // Gives the plan its next tiles, their partition, its workers, and all of its partials but their
  // address. False once no tile is left.
  bool next(map::GemmPlan& plan);

  // What a plan that shares tiles needs for its partials. No later pass needs more.
  size_t slot_bytes(const map::GemmPlan& plan) const;
  // The slots must start as zeros.
  bool pools() const { return reduction_ == Reduction::atomic; }

 private:
  TileCosts costs_;
  Schedule schedule_;
  Reduction reduction_;
  uint32_t most_workers_;
  uint32_t tiles_;
  uint32_t per_pass_;
  uint32_t done_ = 0;
};

// The prepared kernel that sums slots, and then runs the epilogue. It takes the plan, and may start
// early. `dtype` is int8 for sums of integers.
const Kernel& reducer(Device& device, DType dtype = DType::fp32);
uint32_t reducing_blocks(const Kernel& reducer, const map::GemmPlan& plan);

}  // namespace ckt::tiled
