// Hopper's forward attention, with a cache or without. Blocks stay on the chip from item to item.
#pragma once

#include "ckt/hopper/attention/forward_consumer.hpp"
#include "ckt/hopper/attention/forward_producers.hpp"

namespace ckt::hopper {

template <class Config>
struct Attention {
  using Params = map::TmaAttentionPlan;
  using Block = ForwardBlock<Config>;
  static constexpr int kConsumerWarps = Block::kConsumerWarps;
  static_assert(Config::threads == (kConsumerWarps + 4) * arch::kWaveSize);

  CKT_DEVICE static void run(const Params& params, arch::Lds lds) {
    const int warp = arch::wave_index();
    const int producer = warp - kConsumerWarps;
    if (producer >= 0 && arch::elect_one()) set_up(params, Block(lds), producer);
    arch::block_barrier();
    arch::wait_for_previous_kernel();
    if (params.plan.grid.splits.divisor > 1) arch::let_next_kernel_start();

    if (producer >= 0) {
      if constexpr (kConsumerWarps > 4) arch::give_up_registers<kConsumerWarps == 8 ? 40 : 32>();
      ForwardProducers<Config> producers(params, lds);
      if (producer == 0) producers.load_keys();
      if (producer == 1) producers.load_queries();
      if (producer == 2) producers.load_values();
    } else {
      if constexpr (kConsumerWarps > 4) arch::take_registers<kConsumerWarps == 8 ? 232 : 160>();
      ForwardConsumer<Config>(params.plan, lds, warp).run();
    }
  }

 private:
  CKT_DEVICE static void set_up(const Params& params, const Block& block, int producer) {
    if (producer == 0) {
      arch::prefetch(params.k.boxes);
      block.keys.initialize(kConsumerWarps);
    } else if (producer == 1) {
      arch::prefetch(params.q.boxes);
      block.queries.initialize(kConsumerWarps);
    } else if (producer == 2) {
      arch::prefetch(params.v.boxes);
      block.values.initialize(kConsumerWarps);
    } else {
      block.items.initialize((kConsumerWarps + 2) * arch::kWaveSize);
    }
  }
};

}  // namespace ckt::hopper
