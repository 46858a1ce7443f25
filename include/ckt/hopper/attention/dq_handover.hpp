// Hands pieces of dq, through one place in shared memory, from the consumers to two senders that
// take the steps in turn. One so waits for its additions to land while the other sends.
#pragma once

#include "ckt/arch/arch.hpp"

namespace ckt::hopper {

template <int kPiecesPerStep>
class DqHandover {
 public:
  static constexpr int kSenders = 2;
  static constexpr int kBarrierBytes = (kSenders + 1) * arch::TransactionBarrier::kBytes;

  CKT_DEVICE explicit DqHandover(uint32_t barriers) : barriers_(barriers) {}

  CKT_DEVICE void initialize(int consumer_warps) const {
    CKT_UNROLL
    for (int sender = 0; sender < kSenders; ++sender) full(sender).initialize(consumer_warps);
    empty().initialize(1);
    arch::publish_barriers();
  }

  // For the consumers. One lane of each warp fills.
  CKT_DEVICE void wait_until_free(int piece) const { empty().wait(parity(piece) ^ 1); }
  CKT_DEVICE void fill() const { full(odd_step_).arrive(); }

  // For a sender, which counts only its own steps.
  CKT_DEVICE void wait_until_full(int sender, int piece) const { full(sender).wait(parity(piece)); }
  CKT_DEVICE void release() const { empty().arrive(); }

  CKT_DEVICE void end_step() { odd_step_ ^= 1; }

 private:
  CKT_DEVICE uint32_t parity(int piece) const { return (odd_step_ * kPiecesPerStep + piece) % 2; }
  CKT_DEVICE arch::TransactionBarrier full(uint32_t sender) const {
    return {barriers_ + sender * arch::TransactionBarrier::kBytes};
  }
  CKT_DEVICE arch::TransactionBarrier empty() const { return full(kSenders); }

  uint32_t barriers_;
  uint32_t odd_step_ = 0;
};

}  // namespace ckt::hopper
