// The GEMM in which every wave both loads and multiplies: schedule + loaders + pipeline + epilogue.
#pragma once

#include "ckt/map/work.hpp"
#include "ckt/wave/epilogues.hpp"
#include "ckt/wave/loader_set.hpp"
#include "ckt/wave/pipelines.hpp"

namespace ckt::wave {

template <class Config>
struct Gemm {
  using Params = map::GemmPlan;
  using S = Shape<Config>;
  static_assert(S::kThreads == Config::threads);
  static_assert(S::kStageBytes * Config::stages <= Config::lds_bytes);

  CKT_DEVICE static void run(const Params& plan, arch::Lds lds) {
    map::WorkCursor<Config::tile_m, Config::tile_n> cursor(plan, arch::block_index());
    CKT_KEEP_ROLLED
    for (map::WorkItem item; cursor.peek(item);) {
      WaveTile<Config> tile;
      multiply(tile, item, lds);
      if (!cursor.next(item)) __builtin_unreachable();
      finish_item(tile, arch::afresh(plan), item, lds);
    }
  }

 private:
  CKT_DEVICE static void multiply(WaveTile<Config>& tile, const map::WorkItem& item,
                                  arch::Lds lds) {
    // With no depth there are no scales to read.
    if (Config::block_scales && arch::uniform(item.k_end == item.k_begin)) return;
    const Steps steps = Steps::of<Config::tile_k>(item.k_end - item.k_begin);
    LoaderSet<Config> loaders(item, steps, tile);
    run_pipeline(tile, loaders, steps.count, lds);
  }
};

}  // namespace ckt::wave
