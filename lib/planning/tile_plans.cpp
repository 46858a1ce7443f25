#include "ckt/host/tile_plans.hpp"

#include "ckt/core/helper_params.hpp"
#include "ckt/host/copies.hpp"
#include "ckt/host/grids.hpp"

namespace ckt::tiled {
namespace {

using Kind = Schedule::Kind;

// The tiles in flight form a block about this many rows high, which L2 holds with its columns.
constexpr int kBandRows = 2048;
constexpr int kBandTilesPerDie = 8;

}  // namespace

map::GemmPlan blank_plan(const Tiling& kernel, const map::Problem& problem) {
  return {.tile_m = static_cast<uint32_t>(kernel.tile_m * kernel.cluster_m),
          .tile_n = static_cast<uint32_t>(kernel.tile_n),
          .tile_k = static_cast<uint32_t>(kernel.tile_k),
          .workers = 0,
          .groups = {},
          .partition = {},
          .first_tile = 0,
          .tiles_per_matrix = {},
          .inner_batch = {},
          .order = {},
          .partials = {},
          .problem = problem};
}

void order_tiles(map::GemmPlan& plan, const Machine& machine, const Tiling& kernel,
                 uint32_t inner_batch) {
  const int64_t rows = kernel.tile_rows(plan.problem.m);
  const int64_t columns = kernel.tile_columns(plan.problem.n);
  const int band = machine.dies > 1 ? kBandTilesPerDie : kBandRows / plan.tile_m;
  plan.tiles_per_matrix = FastDivisor::of(rows * columns);
  plan.inner_batch = FastDivisor::of(inner_batch);
  plan.order = map::TileOrder::of(rows, columns, larger(band, 1), machine.dies);
}

Passes::Passes(const Machine& machine, const Tiling& kernel, const Shape& shape,
               const Schedule& schedule, uint32_t tiles)
    : costs_(machine, kernel, shape),
      schedule_(schedule),
      reduction_(schedule.kind == Kind::stream_k ? schedule.reduction : Reduction::linear),
      tiles_(tiles),
      per_pass_(tiles) {
  const bool is_split_k = schedule.kind == Kind::split_k;
  const bool persistent = is_split_k ? kernel.style == Style::tma : schedule.persistent;
  // Every kernel walks on past its grid, so any number of blocks covers the work.
  most_workers_ = persistent ? workers_of(machine, kernel) : kMaxBlocksPerGrid;
  if (!is_split_k) return;
  const uint32_t slots = 2 * workers_of(machine, kernel);
  schedule_.splits = smaller<int64_t>(schedule.splits, slots);
  const uint32_t splits = costs_.partition(1, schedule_).splits;
  if (splits > 1) per_pass_ = slots / splits;
}

bool Passes::next(map::GemmPlan& plan) {
  if (done_ == tiles_) return false;
  const uint32_t tiles = smaller(per_pass_, tiles_ - done_);
  plan.first_tile = done_;
  plan.partition = costs_.partition(tiles, schedule_);
  plan.workers = smaller(plan.partition.units(), most_workers_);
  if (plan.partition.shared_tiles) {
    plan.partials.rows = smaller<int64_t>(plan.tile_m, plan.problem.m);
    plan.partials.reduction = reduction_;
  }
  done_ += tiles;
  return true;
}

size_t Passes::slot_bytes(const map::GemmPlan& plan) const {
  const size_t slots = pools() ? plan.partition.shared_tiles : plan.partition.slots();
  return slots * plan.partials.rows * plan.tile_n * sizeof(float);
}

const Kernel& reducer(Device& device, DType dtype) {
  return helper_kernel(copies_table(), device, "reduce", dtype);
}

uint32_t reducing_blocks(const Kernel& reducer, const map::GemmPlan& plan) {
  return plan.partition.shared_tiles *
         ceil_div(plan.partials.rows * plan.tile_n / kReduceRun, reducer.threads);
}

}  // namespace ckt::tiled
