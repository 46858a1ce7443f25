// Hopper's GEMM. Blocks are persistent. One producer thread keeps the stages full through the copy
// engine, while each consumer warpgroup multiplies 64 rows of the tile with wgmma.
#pragma once

#include "ckt/hopper/epilogue.hpp"
#include "ckt/hopper/operand.hpp"
#include "ckt/hopper/stage_ring.hpp"

namespace ckt::hopper {

template <class Config>
struct Gemm {
  using Params = map::TmaGemmPlan;
  using T = typename Config::Element;
  static constexpr int kCluster = Config::cluster_m;
  static constexpr int kConsumerWarps = Config::tile_m / 16;
  static_assert(Config::threads == (kConsumerWarps + 4) * arch::kWaveSize);

  // The blocks of a cluster take tiles one above the other, and so share B.
  using A = TmaOperand<T, Config::tile_m, Config::transposed_a, 1>;
  using B = TmaOperand<T, Config::tile_n, Config::transposed_b, kCluster>;
  using Ring = StageRing<Config::stages, kCluster>;
  using Store = WarpEpilogue<T, Config::tile_n>;

  // Shared memory: the stages, each warp's staging area, the barriers.
  static constexpr int kStageBytes = A::kBytes + B::kBytes;
  static constexpr int kStagingOffset = Config::stages * kStageBytes;
  static constexpr int kBarrierOffset = kStagingOffset + kConsumerWarps * Store::kStagingBytes;
  static_assert(kBarrierOffset + Ring::kBarrierBytes <= Config::lds_bytes);

  // Three warpgroups start with 168 registers each, too few for a wide tile's sums.
  static constexpr bool kMovesRegisters = kConsumerWarps == 8 && Config::tile_n > 128;

  CKT_DEVICE static void run(const Params& params, arch::Lds lds) {
    const int warp = arch::wave_index();
    const Ring ring(arch::address_of(lds) + kBarrierOffset);
    if (warp == kConsumerWarps && arch::elect_one()) {
      arch::prefetch(params.a);
      arch::prefetch(params.b);
      ring.initialize(kConsumerWarps);
    }
    arch::block_barrier();
    if constexpr (kCluster > 1) arch::cluster_barrier();

    if (warp >= kConsumerWarps) {
      if constexpr (kMovesRegisters) arch::give_up_registers<40>();
      if (warp == kConsumerWarps && arch::elect_one()) produce(params, ring, arch::address_of(lds));
    } else {
      if constexpr (kMovesRegisters) arch::take_registers<232>();
      consume(params, ring, lds, warp);
    }
    // A block's barriers must outlive its peers' last arrivals.
    if constexpr (kCluster > 1) arch::cluster_barrier();
  }

 private:
  // Calls action(row, column, k_begin, k_end) for each of this block's tiles.
  template <class Action>
  CKT_DEVICE static void for_each_item(const map::GemmPlan& plan, Action action) {
    const uint32_t rank = arch::block_index() % kCluster;
    CKT_KEEP_ROLLED
    for (uint32_t index = arch::block_index() / kCluster; index < plan.items();
         index += arch::grid_size() / kCluster) {
      const map::WorkItem item = plan.item(index);
      action((item.tile.row * kCluster + rank) * Config::tile_m, item.tile.column * Config::tile_n,
             static_cast<int>(item.k_begin), static_cast<int>(item.k_end));
    }
  }

  CKT_DEVICE static void produce(const Params& params, Ring ring, uint32_t stages) {
    const int rank = arch::block_index() % kCluster;
    for_each_item(params.plan, [&](int row, int column, int k_begin, int k_end) {
      CKT_KEEP_ROLLED
      for (int k = k_begin; k < k_end; k += A::kDepth, ring.advance()) {
        const arch::TransactionBarrier barrier = ring.begin_filling(kStageBytes);
        const uint32_t stage = stages + ring.stage() * kStageBytes;
        A::load(params.a, row, k, rank, stage, barrier);
        B::load(params.b, column, k, rank, stage + A::kBytes, barrier);
      }
    });
  }

  CKT_DEVICE static void consume(const Params& params, Ring ring, arch::Lds lds, int warp) {
    const int lane = arch::thread_index() % arch::kWaveSize;
    const uint64_t first_a = A::descriptor(arch::address_of(lds), warp / 4 * 64);
    const uint64_t first_b = B::descriptor(arch::address_of(lds) + A::kBytes, 0);
    Store store{lds, static_cast<uint32_t>(kStagingOffset + warp * Store::kStagingBytes), lane};
    if (params.stores_by_tma && arch::thread_index() == 0) arch::prefetch(params.out);

    // Each tile's first product overwrites these. Left undefined, they make CUDA 12's ptxas
    // serialise wgmma.
    float sums[Config::tile_n / 2] = {};

    for_each_item(params.plan, [&](int row, int column, int k_begin, int k_end) {
      row += warp * Store::kRows;
      store.prefetch(params.plan.problem, row, column);
      int previous = 0;
      int k = k_begin;
      // The depth is never empty.
      CKT_KEEP_ROLLED
      do {
        ring.wait_until_full();
        const uint32_t shift = ring.stage() * (kStageBytes / 16);
        arch::wgmma_begin();
        CKT_UNROLL
        for (int s = 0; s < A::kSlices; ++s) {
          arch::wgmma<T, Config::tile_n, Config::transposed_a, Config::transposed_b>(
              sums, A::slice(first_a + shift, s), B::slice(first_b + shift, s),
              s > 0 || k > k_begin);
        }
        arch::wgmma_commit();
        // This step stays in flight, so the matrix unit never idles; the one before is done.
        arch::wgmma_wait<1>();
        if (k > k_begin) ring.release(previous, lane);
        previous = ring.stage();
        ring.advance();
      } while ((k += A::kDepth) < k_end);
      arch::wgmma_wait<0>();
      arch::pin(sums);
      ring.release(previous, lane);
      store.store(params, sums, row, column);
    });
    store.drain();
  }
};

}  // namespace ckt::hopper
