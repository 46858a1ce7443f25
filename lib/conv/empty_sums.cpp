#include "empty_sums.hpp"

#include "ckt/core/helper_params.hpp"
#include "ckt/host/tile_plans.hpp"
#include "implicit_gemm.hpp"

namespace ckt::conv_detail {
namespace {

// `reduce` runs the epilogue on tiles that have no slots, and so sum to zero.
void* add_one_pixel(Launches& launches, const ConvParams& problem) {
  const Kernel& reducer = tiled::reducer(launches.device());
  GemmParams row;
  row.m = 1;
  row.n = int64_t{problem.groups} * problem.filters;
  row.epilogue.out = {launches.allocate(row.n * size_of(problem.dtype)), 0, 1, problem.dtype};
  set_bias_and_activation(row.epilogue, problem);

  const uint32_t tile_n = reducer.threads * kReduceRun;
  const auto tiles = static_cast<uint32_t>(ceil_div(row.n, tile_n));
  map::GemmPlan plan{.tile_m = 1,
                     .tile_n = tile_n,
                     .tile_k = 1,
                     .workers = 0,
                     .groups = {},
                     .partition = {},
                     .first_tile = 0,
                     .tiles_per_matrix = FastDivisor::of(tiles),
                     .inner_batch = {},
                     .order = map::TileOrder::of(1, tiles, 1, 1),
                     .partials = {.rows = 1},
                     .problem = map::Problem(row)};
  launches.add_grids(reducer, tiles, plan, &map::GemmPlan::first_tile);
  return row.epilogue.out.data;
}

}  // namespace

void add_empty_sums(Launches& launches, const ConvParams& problem) {
  const Tensor result = result_of(problem);
  Tensor source = result;
  if (problem.direction == ConvDirection::forward) {
    static_cast<ImageRef&>(source) = {.data = add_one_pixel(launches, problem),
                                      .group_stride = problem.filters,
                                      .channel_stride = 1};
  } else {
    source.channels = 0;
  }
  add_copy(launches, source, result);
}

}  // namespace ckt::conv_detail
