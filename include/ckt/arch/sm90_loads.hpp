// The copy engine's loads of boxes.
#pragma once

#include "ckt/arch/sm90.hpp"

namespace ckt::arch {

// Lines that are read once leave L2 first, and so push out nothing that is still wanted, or that
// would have to be written back.
struct CachePolicy {
  CKT_DEVICE explicit CachePolicy(bool is_read_once) {
    uint64_t early, usual;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(early));
    // With evict_normal, blocks that read the same lines at once were up to half as fast.
    asm("createpolicy.fractional.L2::evict_unchanged.b64 %0, 1.0;" : "=l"(usual));
    bits = is_read_once ? early : usual;
  }

  uint64_t bits;
};

// Copies a box to `address` in each of the cluster's first kBlocks blocks, and counts its bytes on
// `barrier` in each. Elements outside the tensor are zeros.
template <int kBlocks>
CKT_DEVICE void tma_load(const TensorMap& map, int inner, int outer, BatchCoordinates batch,
                         uint32_t address, TransactionBarrier barrier, CachePolicy policy) {
  if constexpr (kBlocks == 1) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(address),
        "l"(&map), "r"(inner), "r"(outer), "r"(batch.inner), "r"(batch.outer), "r"(barrier.address),
        "l"(policy.bits)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7, %8;" ::"r"(
            address),
        "l"(&map), "r"(inner), "r"(outer), "r"(batch.inner), "r"(batch.outer), "r"(barrier.address),
        "h"(uint16_t{(1 << kBlocks) - 1}), "l"(policy.bits)
        : "memory");
  }
}

using BoxCoordinates = int[5];

CKT_DEVICE void tma_load(const TensorMap& map, const BoxCoordinates& at, uint32_t address,
                         TransactionBarrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(address),
      "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "r"(barrier.address)
      : "memory");
}

CKT_DEVICE void tma_load(const TensorMap& map, const BoxCoordinates& at, uint32_t address,
                         TransactionBarrier barrier, CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8;" ::"r"(address),
      "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "r"(barrier.address),
      "l"(policy.bits)
      : "memory");
}

CKT_DEVICE void tma_prefetch_to_l2(const TensorMap& map, const BoxCoordinates& at) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(&map),
               "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4])
               : "memory");
}

}  // namespace ckt::arch
