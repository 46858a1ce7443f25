// The GEMM in which every wave both loads and multiplies: schedule + loaders + pipeline + epilogue.
#pragma once

#include "ckt/map/gemm_plan.hpp"
#include "ckt/wave/epilogues.hpp"
#include "ckt/wave/loaders.hpp"
#include "ckt/wave/pipelines.hpp"

namespace ckt::wave {

template <class Config>
struct Gemm {
  using Params = map::GemmPlan;
  using T = typename Config::Element;
  using S = Shape<Config>;
  using LoaderA = Loader<S, Config::tile_m, Config::contiguous_a>;
  using LoaderB = Loader<S, Config::tile_n, Config::contiguous_b>;
  static_assert(S::kThreads == Config::threads);
  static_assert(S::kStageBytes * Config::stages <= Config::lds_bytes);

  CKT_DEVICE static void run(const Params& plan, arch::Lds lds) {
    const GemmParams& problem = plan.problem;
    const map::WorkItem item = plan.item(plan.first_item + arch::block_index());
    const int64_t row = int64_t{item.tile.row} * Config::tile_m;
    const int64_t column = int64_t{item.tile.column} * Config::tile_n;
    const Steps steps = Steps::of<Config::tile_k>(item.k_end - item.k_begin);

    const auto window = [&](const void* data, int64_t row_stride, int64_t depth_stride,
                            int64_t first, int64_t rows) {
      const T* origin =
          static_cast<const T*>(data) + first * row_stride + item.k_begin * depth_stride;
      return OperandWindow<T>{origin, row_stride, depth_stride, static_cast<int>(rows)};
    };
    const MatrixRef& a = problem.a;
    const MatrixRef& b = problem.b;
    WaveTile<Config> tile;
    LoaderPair<S, LoaderA, LoaderB> loaders{
        {window(a.data, a.row_stride, a.column_stride, row,
                smaller<int64_t>(problem.m - row, Config::tile_m)),
         steps, tile.lane},
        {window(b.data, b.column_stride, b.row_stride, column,
                smaller<int64_t>(problem.n - column, Config::tile_n)),
         steps, tile.lane}};

    run_pipeline(tile, loaders, steps.count, lds);

    if constexpr (Config::epilogue == EpilogueKind::cshuffle) {
      store_shuffled(tile, problem, row + tile.first_row, column + tile.first_column, lds);
    } else {
      store_direct(tile, problem, row + tile.first_row, column + tile.first_column);
    }
  }
};

}  // namespace ckt::wave
