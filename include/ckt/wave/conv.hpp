// Convolution as the wave GEMM, with loaders that gather. map/conv_plan.hpp says which GEMM.
#pragma once

#include "ckt/wave/conv/far.hpp"
#include "ckt/wave/conv/pixel_loaders.hpp"
#include "ckt/wave/conv/tap_loaders.hpp"
#include "ckt/wave/epilogues.hpp"
#include "ckt/wave/pipelines.hpp"

namespace ckt::wave {

// Backward data's plan. It tells the epilogue where a phase's rows go.
struct PhasedPlan : map::ConvPlan {
  CKT_DEVICE int64_t result_row(map::BatchIndex batch, int64_t row) const {
    if (geometry.phases == 1) return row;
    return geometry.input_pixel(batch.inner, static_cast<uint32_t>(row));
  }
};

template <class Config>
struct Conv {
  static constexpr ConvDirection kDirection = Config::direction;
  using Params = Conditional<kDirection == ConvDirection::backward_data, PhasedPlan, map::ConvPlan>;
  using S = Shape<Config>;
  static_assert(sizeof(Params) == sizeof(map::ConvPlan));
  static_assert(S::kThreads == Config::threads);
  static_assert(S::kStageBytes * Config::stages <= Config::lds_bytes);

  CKT_DEVICE static void run(const Params& plan, arch::Lds lds) {
    Cursor cursor(plan, arch::block_index());
    CKT_KEEP_ROLLED
    for (map::WorkItem item; cursor.peek(item);) {
      WaveTile<Config> tile;
      if constexpr (kDirection == ConvDirection::backward_weight) {
        sum_over_pixels(tile, plan, item, lds);
      } else {
        sum_over_taps(tile, arch::afresh(plan).geometry, item, lds);
      }
      if (!cursor.next(item)) __builtin_unreachable();
      finish_item(tile, arch::afresh(plan), item, lds);
    }
  }

 private:
  using Cursor = map::WorkCursor<Config::tile_m, Config::tile_n, false>;

  CKT_DEVICE static void sum_over_taps(WaveTile<Config>& tile, const map::ConvGeometry& geometry,
                                       map::WorkItem item, arch::Lds lds) {
    const map::PhaseTaps taps = geometry.taps<kDirection>(item.batch.inner);
    if constexpr (kDirection == ConvDirection::backward_data) {
      const uint32_t depth = taps.count() * geometry.tap_pitch.divisor;
      if (geometry.phases > 1 || depth < item.k_end) item.k_end = depth;
    }
    multiply<TapLoaders<Config>>(tile, geometry, taps, item,
                                 TapLoaders<Config>::reach(geometry, taps, item), lds);
  }

  // In parts whose pixels lie within one buffer's reach. As a rule there is one.
  CKT_DEVICE static void sum_over_pixels(WaveTile<Config>& tile, const Params& given,
                                         map::WorkItem item, arch::Lds lds) {
    const int64_t end = item.k_end;
    CKT_KEEP_ROLLED
    for (; arch::uniform(item.k_begin < end); item.k_begin = item.k_end) {
      const Params& plan = arch::afresh(given);
      const map::PhaseTaps taps = plan.geometry.template taps<kDirection>(0);
      item.problem = &plan.problem;
      item.k_end = end;
      Reach reach;
      CKT_KEEP_ROLLED
      for (;;) {
        reach = PixelLoaders<Config>::reach(plan.geometry, taps, item);
        const auto depth = static_cast<uint32_t>(item.k_end - item.k_begin);
        if (!CKT_RARELY(reach.is_far) || depth <= S::kDepth) break;
        item.k_end = item.k_begin + round_up(depth / 2, S::kDepth);
      }
      tile.lane = Lane::afresh<S::kThreads>();
      multiply<PixelLoaders<Config>>(tile, plan.geometry, taps, item, reach, lds);
    }
  }

  template <class Loaders>
  CKT_DEVICE static void multiply(WaveTile<Config>& tile, const map::ConvGeometry& geometry,
                                  const map::PhaseTaps& taps, const map::WorkItem& item,
                                  Reach reach, arch::Lds lds) {
    // As two arms of one branch, the loops would each have a copy of the sums.
    const auto end = static_cast<uint32_t>(item.k_end);
    uint32_t k = static_cast<uint32_t>(item.k_begin);
    CKT_KEEP_ROLLED
    for (; CKT_RARELY(arch::uniform(reach.is_far && k < end)); k += S::kDepth) {
      FarStep<Config>(arch::afresh(geometry), taps, item).multiply(tile, k, lds);
    }
    if (arch::uniform(arch::keep_scalar(k) >= end)) return;  // Opaque, so that they stay apart.
    const Steps steps = Steps::of<S::kDepth>(item.k_end - item.k_begin);
    Loaders loaders(arch::afresh(geometry), taps, item, reach, steps, tile);
    run_pipeline(tile, loaders, steps.count, lds);
  }
};

}  // namespace ckt::wave
