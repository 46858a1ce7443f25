// The ring of shared-memory stages between the producer warp and the consumers.
#pragma once

#include "ckt/arch/arch.hpp"

namespace ckt::hopper {

// Each side keeps its own position, which runs on from one tile to the next. With multicast a
// stage is written by every block of the cluster, so it is free once all their consumers are done.
template <int kStages, int kCluster>
class StageRing {
 public:
  static constexpr int kBarrierBytes = 2 * kStages * arch::TransactionBarrier::kBytes;

  CKT_DEVICE explicit StageRing(uint32_t barriers) : barriers_(barriers) {}

  // For one thread, before a barrier of the whole cluster.
  CKT_DEVICE void initialize(int consumers, int producers = 1) const {
    CKT_UNROLL
    for (int stage = 0; stage < kStages; ++stage) {
      full(stage).initialize(producers);
      empty(stage).initialize(consumers * kCluster);
    }
    arch::publish_barriers();
  }

  CKT_DEVICE int stage() const { return stage_; }

  CKT_DEVICE void advance() {
    if (++stage_ == kStages) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

  CKT_DEVICE void wait_until_free() const { empty(stage_).wait(parity_ ^ 1); }

  // Gives the barrier on which `bytes` of loads must land.
  CKT_DEVICE arch::TransactionBarrier expect(uint32_t bytes) const {
    full(stage_).arrive_and_expect(bytes);
    return full(stage_);
  }

  CKT_DEVICE arch::TransactionBarrier landing() const { return full(stage_); }

  // For a producer that wrote the stage itself.
  CKT_DEVICE void fill() const { full(stage_).arrive(); }

  CKT_DEVICE void wait_until_full() const { full(stage_).wait(parity_); }

  // For all lanes of each consumer warp.
  CKT_DEVICE void release(int stage, int lane) const {
    if constexpr (kCluster == 1) {
      if (lane == 0) empty(stage).arrive();
    } else {
      if (lane < kCluster) empty(stage).arrive_in_block(lane);
    }
  }

  // For stages that each lane has read itself, and not only through wgmma.
  CKT_DEVICE void release_by_each_lane(int stage) const {
    static_assert(kCluster == 1);
    empty(stage).arrive();
  }

 private:
  CKT_DEVICE arch::TransactionBarrier full(int stage) const {
    return {barriers_ + stage * arch::TransactionBarrier::kBytes};
  }
  CKT_DEVICE arch::TransactionBarrier empty(int stage) const { return full(kStages + stage); }

  uint32_t barriers_;
  int stage_ = 0;
  uint32_t parity_ = 0;
};

}  // namespace ckt::hopper
