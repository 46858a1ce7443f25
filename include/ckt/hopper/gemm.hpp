// Hopper's GEMM. One producer thread keeps the stages full through the copy engine, from item to
// item, while each consumer warpgroup multiplies 64 rows of the tile with wgmma.
#pragma once
#include "ckt/hopper/epilogue.hpp"
#include "ckt/hopper/item_queue.hpp"
#include "ckt/hopper/matrices.hpp"

namespace ckt::hopper {

template <class Config, class Operands = Matrices<Config>>
struct Gemm {
  using Params = typename Operands::Params;
  using Loop = MainLoop<Config>;
  using Ring = typename Loop::Ring;
  using Queue = ItemQueue<Config::stages>;
  using Store = WarpEpilogue<typename Loop::Sum, Config::tile_n,
                             map::is_lean(Config::tile_m, Config::tile_n)>;

  static constexpr int kCluster = Config::cluster_m;
  static constexpr int kConsumerWarps = Config::tile_m / 16;
  static constexpr int kProducerWarp = kConsumerWarps;
  static_assert(Config::threads == (kConsumerWarps + 4) * arch::kWaveSize);

  // Shared memory: the stages, each warp's staging area, the barriers, the queue, each warp's item,
  // the plan, two scales.
  static constexpr int kStagingOffset = Config::stages * Loop::kStageBytes;
  static constexpr int kBarrierOffset = kStagingOffset + kConsumerWarps * Store::kStagingBytes;
  static constexpr int kQueueOffset = kBarrierOffset + Ring::kBarrierBytes;
  static constexpr int kItemsOffset = kQueueOffset + Queue::kBytes;
  static constexpr int kPlanOffset = kItemsOffset + kConsumerWarps * sizeof(map::WorkItem);
  static constexpr int kScaleOffset = kPlanOffset + sizeof(map::GemmPlan);
  static_assert(kScaleOffset + 2 * sizeof(float) <= Config::lds_bytes);

  // Warpgroups start with even shares of the registers, too few for a wide tile's sums.
  static constexpr bool kMovesRegisters = kConsumerWarps > 4;
  static constexpr int kConsumerRegisters =
      kConsumerWarps == 8 ? 232 : (Config::tile_n > 128 ? 160 : 152);
  static constexpr int kProducerRegisters = kConsumerWarps == 8 ? 40 : 512 - 3 * kConsumerRegisters;

  CKT_DEVICE static void run(const Params& params, arch::Lds lds) {
    const int warp = arch::wave_index();
    const Ring ring(arch::address_of(lds) + kBarrierOffset);
    if (warp != kProducerWarp) {
      set_up(params, ring, lds, warp);
    } else {
      if (!params.plan.groups.list && arch::elect_one()) {
        arch::prefetch(params.maps.a);
        arch::prefetch(params.maps.b);
      }
      if constexpr (kCluster > 1) arch::arrive_at_cluster_barrier();
    }

    // The producer comes first: the consumers' jump hides under the first loads.
    if (!CKT_RARELY(warp < kConsumerWarps)) {
      if constexpr (kMovesRegisters) arch::give_up_registers<kProducerRegisters>();
      if (warp == kProducerWarp) produce(params, ring, lds);
    } else {
      if constexpr (kMovesRegisters) arch::take_registers<kConsumerRegisters>();
      consume(params, ring, lds, warp);
    }
    // A block's barriers must outlive its peers' last arrivals.
    if constexpr (kCluster > 1) {
      arch::arrive_at_cluster_barrier();
      arch::wait_at_cluster_barrier();
    }
  }

 private:
  // Block barriers: the ring is ready for the producer; all is ready for the others.
  static constexpr int kRingReady = 1;
  static constexpr int kAllReady = 2;

  // Each job takes about as long as the producer does to find its first item.
  CKT_DEVICE static void set_up(const Params& params, Ring ring, arch::Lds lds, int warp) {
    if (warp == kProducerWarp + 1) {
      if (arch::elect_one()) ring.initialize(kConsumerWarps);
      arch::warp_barrier();
      arch::arrive_at_block_barrier<kRingReady, 2 * arch::kWaveSize>();
    }
    if constexpr (kCluster > 1) arch::arrive_at_cluster_barrier();
    if (warp < kConsumerWarps) copy_plan(params.plan, lds, warp);
    if (warp == kProducerWarp + 2 && arch::elect_one()) {
      const auto value = [](const float* scale) { return scale ? arch::global_load(scale) : 1.0f; };
      *reinterpret_cast<Array<float, 2>*>(lds.base + kScaleOffset) = {
          value(params.tensor_scales[0]), value(params.tensor_scales[1])};
    }
    if (warp == kProducerWarp + 3 && arch::elect_one()) Matrices<Config>::prefetch_edges(params);
    arch::wait_at_block_barrier<kAllReady, Config::threads - arch::kWaveSize>();
    if (params.plan.partition.shared_tiles) arch::let_next_kernel_start();
    if constexpr (kCluster > 1) arch::wait_at_cluster_barrier();
  }

  // The epilogue reads its problem through a pointer, which is quickest to shared memory. As each
  // warp takes other lines, the producer too finds them all in the constant cache after one miss.
  CKT_DEVICE static void copy_plan(const map::GemmPlan& plan, arch::Lds lds, int warp) {
    constexpr int kPerLine = 64 / sizeof(uint64_t);
    const int lane = arch::thread_index() % arch::kWaveSize;
    if (lane >= kPerLine) return;
    CKT_KEEP_ROLLED
    for (int i = warp * kPerLine + lane; i < sizeof(plan) / sizeof(uint64_t);
         i += kConsumerWarps * kPerLine) {
      reinterpret_cast<uint64_t*>(lds.base + kPlanOffset)[i] =
          reinterpret_cast<const uint64_t*>(&plan)[i];
    }
  }

  CKT_DEVICE static void produce(const Params& params, Ring ring, arch::Lds lds) {
    const map::GemmPlan& plan = params.plan;
    Queue queue(lds, kQueueOffset);
    auto cursor = Operands::cursor(params, arch::block_index() / kCluster);
    // This lane alone has the cursor's and the ring's positions.
    const bool is_elected = arch::elect_one();
    CKT_KEEP_ROLLED
    for (bool is_first = true, found = true; arch::any_lane(is_elected && found);
         is_first = false) {
      map::WorkItem& item = queue.next();
      if (is_elected) {
        found = cursor.next(item);
        const auto* copy = reinterpret_cast<const map::GemmPlan*>(lds.base + kPlanOffset);
        if (!found || !plan.groups.list) item.problem = found ? &copy->problem : nullptr;
      }
      arch::warp_barrier();
      if (is_first) {
        arch::wait_at_block_barrier<kRingReady, 2 * arch::kWaveSize>();
        if constexpr (kCluster > 1) arch::wait_at_cluster_barrier();
      }
      if (arch::elect_one() && found) Operands::load(params, item, ring, arch::address_of(lds));
    }
    if (is_elected) {
      ring.wait_until_free();
      ring.expect(0);
    }
  }

  CKT_DEVICE static void consume(const Params& params, Ring ring, arch::Lds lds, int warp) {
    const int lane = arch::thread_index() % arch::kWaveSize;
    const int rows_above = arch::block_index() % kCluster * Config::tile_m + warp * Store::kRows;
    const map::GemmPlan& plan = params.plan;
    Queue queue(lds, kQueueOffset);
    map::WorkItem& item = reinterpret_cast<map::WorkItem*>(lds.base + kItemsOffset)[warp];
    Loop loop(ring, arch::address_of(lds), warp, lane);
    Store store{lds, static_cast<uint32_t>(kStagingOffset + warp * Store::kStagingBytes),
                kScaleOffset, lane};
    if (arch::thread_index() == 0 && !plan.groups.list &&
        plan.problem.store == map::TileStore::tma) {
      arch::prefetch(params.maps.out);
    }

    const bool is_plain = store.can_store_plainly(params);

    // Each item overwrites these. Left undefined, they make CUDA 12's ptxas serialise wgmma.
    typename Loop::Sum sums[Config::tile_n / 2] = {};
    CKT_KEEP_ROLLED
    for (;;) {
      loop.wait_for_stage();
      // The lane that frees this block's stages, and with them the queue's entries, copies it.
      arch::warp_barrier();
      const map::WorkItem& entry = queue.next();
      if (lane == arch::block_index() % kCluster) item = entry;
      arch::warp_barrier();
      if (arch::uniform(!item.problem)) break;
      const int row = static_cast<int>(item.row) + rows_above;
      if (CKT_RARELY(plan.problem.terms.count > 0)) {
        store.lane = arch::fresh_lane_index();
        store.prefetch_terms(item, row);
      }
      if constexpr (Operands::kHasPhases) {
        if (CKT_RARELY(arch::uniform(item.k_end == 0))) {
          loop.skip_stage();
          store.lane = arch::fresh_lane_index();
          store.scatter_zeros(item,
                              Operands::result_row(params, item, row + store.lane % Store::kRows));
          continue;
        }
      }
      loop.multiply(sums, item, row);
      store.lane = arch::fresh_lane_index();
      if constexpr (Operands::kHasPhases) {
        if (params.geometry.phases > 1) {
          store.scatter(item, sums,
                        Operands::result_row(params, item, row + store.lane % Store::kRows));
          continue;
        }
      }
      if (CKT_RARELY(!is_plain || item.is_partial())) {
        store.store(plan, item, Matrices<Config>::maps_of(params, item).out, sums, row);
      } else {
        store.store_plainly(params, item, sums, row);
      }
    }
    store.drain();
  }
};

}  // namespace ckt::hopper
