// Hopper's backward attention. A block owns a tile of keys, with dk and dv in registers, and
// streams q and dout. Its part of dq is added into fp32 sums, in the order of the keys if it must
// repeat.
#pragma once

#include "ckt/hopper/attention/backward_consumer.hpp"
#include "ckt/hopper/attention/backward_producers.hpp"

namespace ckt::hopper {

template <class Config>
struct AttentionBackward {
  using Params = map::TmaAttentionBackwardPlan;
  using Block = BackwardBlock<Config>;
  static constexpr int kConsumerWarps = Block::kConsumerWarps;
  static_assert(Config::threads == (kConsumerWarps + 4) * arch::kWaveSize);

  CKT_DEVICE static void run(const Params& params, arch::Lds lds) {
    const int warp = arch::wave_index();
    const int producer = warp - kConsumerWarps;
    if (producer >= 0 && arch::elect_one()) set_up(params, Block(lds), producer);
    arch::block_barrier();
    arch::wait_for_previous_kernel();

    if (producer >= 0) {
      arch::give_up_registers<24>();
      BackwardProducers<Config> producers(params, lds);
      if (producer == 1) {
        producers.load_statistics();
      } else if (arch::elect_one()) {
        if (producer == 0) {
          producers.load_tiles();
        } else {
          producers.send_dq(producer - 2);
        }
      }
    } else {
      arch::take_registers<240>();
      BackwardConsumer<Config>(params.plan, lds, warp).run();
    }
  }

 private:
  CKT_DEVICE static void set_up(const Params& params, const Block& block, int producer) {
    if (producer == 0) {
      arch::prefetch(params.q.boxes);
      arch::prefetch(params.k.boxes);
      // One lane loads the tiles, and a whole warp the statistics.
      block.queries.initialize(kConsumerWarps * arch::kWaveSize, 1 + arch::kWaveSize);
    } else if (producer == 1) {
      arch::prefetch(params.v.boxes);
      arch::prefetch(params.dout.boxes);
      block.keys.initialize(kConsumerWarps);
    } else if (producer == 2) {
      block.dq.initialize(kConsumerWarps);
    } else {
      block.items.initialize((kConsumerWarps + 1) * arch::kWaveSize + Block::Dq::kSenders);
    }
  }
};

}  // namespace ckt::hopper
