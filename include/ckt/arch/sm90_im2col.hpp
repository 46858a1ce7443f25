// The copy engine's im2col mode.
#pragma once

#include "ckt/arch/sm90_loads.hpp"

namespace ckt::arch {

// The first pixel of a box. The map has the last `axes` of the three.
struct PixelBox {
  int axes;
  int image;
  int start[3];
};

// As tma_load, for a line of channels of each pixel, read `offsets` further along each axis.
template <int kBlocks>
CKT_DEVICE void tma_gather(const TensorMap& map, const PixelBox& box, int channel,
                           const int (&offsets)[3], uint32_t address, TransactionBarrier barrier,
                           CachePolicy policy) {
#define CKT_GATHER_TO(rank, multicast, operands)                                               \
  asm volatile("cp.async.bulk.tensor." rank                                                    \
               ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes" multicast         \
               ".L2::cache_hint [%0], " operands ", %12;" ::"r"(address),                      \
               "l"(&map), "r"(barrier.address), "r"(channel), "r"(box.start[2]),               \
               "r"(box.start[1]), "r"(box.start[0]), "r"(box.image),                           \
               "h"(static_cast<uint16_t>(offsets[2])), "h"(static_cast<uint16_t>(offsets[1])), \
               "h"(static_cast<uint16_t>(offsets[0])), "h"(uint16_t{(1 << kBlocks) - 1}),      \
               "l"(policy.bits)                                                                \
               : "memory")
#define CKT_GATHER(rank, operands)                                \
  if constexpr (kBlocks == 1) {                                   \
    CKT_GATHER_TO(rank, "", operands);                            \
  } else {                                                        \
    CKT_GATHER_TO(rank, ".multicast::cluster", operands ", %11"); \
  }
  if (box.axes == 2) {
    CKT_GATHER("4d", "[%1, {%3, %4, %5, %7}], [%2], {%8, %9}")
  } else if (box.axes == 3) {
    CKT_GATHER("5d", "[%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10}")
  } else {
    CKT_GATHER("3d", "[%1, {%3, %4, %7}], [%2], {%8}")
  }
#undef CKT_GATHER
#undef CKT_GATHER_TO
}

}  // namespace ckt::arch
