// Main loops: when each step of depth is fetched, stored to LDS, read back and multiplied. They
// know nothing of where operands come from. Each leaves LDS free for the epilogue.
#pragma once

#include "ckt/wave/pingpong.hpp"
#include "ckt/wave/wave_tile.hpp"

namespace ckt::wave {

// Asks for the instructions since the last fence in this order: an LDS store and the global load
// that refills its registers, or an LDS read, and after each an even share of the matrix
// instructions, under which their latency hides.
template <int kProducts, int kStores, int kLoads, int kReads>
CKT_DEVICE void interleave() {
  using arch::Unit;
  constexpr int kTurns = larger(kLoads, kStores > 0 ? 1 : 0) + kReads;
  if constexpr (kTurns == 0 || kProducts == 0) {
    arch::schedule_fence();
  } else {
    constexpr int kStoresNow = ceil_div(kStores, larger(kLoads, 1));
    constexpr int kLoadsNow = smaller(kLoads, 1);
    constexpr int kReadsNow = kStoresNow + kLoadsNow == 0 ? 1 : 0;
    // One share is left over, to cover the last access.
    constexpr int kProductsNow = larger(kProducts / (kTurns + 1), 1);
    arch::schedule_next<Unit::lds_store, kStoresNow>();
    arch::schedule_next<Unit::global_load, kLoadsNow>();
    arch::schedule_next<Unit::lds_load, kReadsNow>();
    arch::schedule_next<Unit::matrix, kTurns == 1 ? kProducts : kProductsNow>();
    interleave<kProducts - kProductsNow, kStores - kStoresNow, kLoads - kLoadsNow,
               kReads - kReadsNow>();
  }
}

// Multiplies the stage that is in LDS. `refill`, with kStores and kLoads accesses, runs under the
// last slice's products.
template <class Config, int kStores = 0, int kLoads = 0, class Refill>
CKT_DEVICE void multiply_stage(WaveTile<Config>& tile, arch::Lds lds, uint32_t stage, Refill refill,
                               const arch::Words<16>* pieces_of_b = nullptr) {
  using Tile = WaveTile<Config>;
  constexpr int kSlices = Shape<Config>::kSlices;
  if constexpr (Config::scheduler == Scheduler::interwave) {
    // Waves meet at each slice and then multiply at raised priority, so that one block's matrix
    // work overlaps the loads of the others on its compute unit.
    typename Tile::Slice slice;
    CKT_UNROLL
    for (int s = 0; s < kSlices; ++s) {
      tile.read(slice, lds, stage, s, pieces_of_b);
      arch::schedule_fence();
      if (s > 0) arch::block_barrier();
      arch::set_priority<1>();
      tile.multiply(slice, s);
      arch::set_priority<0>();
      arch::schedule_fence();
    }
    refill();
  } else if constexpr (Tile::kProductsPerSlice == 0) {
    // With no matrix unit a slice is many registers, and a second one would spill.
    refill();
    typename Tile::Slice slice;
    CKT_UNROLL
    for (int s = 0; s < kSlices; ++s) {
      tile.read(slice, lds, stage, s, pieces_of_b);
      tile.multiply(slice, s);
      arch::schedule_fence();
    }
  } else {
    // A wave goes on by itself, reading each slice under the products of the one before.
    typename Tile::Slice slices[2];
    tile.read(slices[0], lds, stage, 0, pieces_of_b);
    arch::schedule_fence();
    CKT_UNROLL
    for (int s = 1; s < kSlices; ++s) {
      tile.read(slices[s % 2], lds, stage, s, pieces_of_b);
      tile.multiply(slices[(s - 1) % 2], s - 1);
      interleave<Tile::kProductsPerSlice, 0, 0, Tile::kReadsPerSlice>();
    }
    refill();
    tile.multiply(slices[(kSlices - 1) % 2], kSlices - 1);
    interleave<Tile::kProductsPerSlice, kStores, kLoads, 0>();
  }
}

// mem: one LDS stage, and several steps in flight in registers, for problems bound by memory.
template <class Config, class Loaders>
CKT_DEVICE void run_mem(WaveTile<Config>& tile, Loaders& loaders, int steps, arch::Lds lds) {
  typename Loaders::Staged staged[Config::prefetch];
  loaders.template fetch<true>(staged[0]);
  CKT_UNROLL
  for (int i = 1; i < Config::prefetch; ++i) {
    arch::schedule_fence();  // Loads return in order, so the main loop's waits depend on it.
    loaders.fetch(staged[i]);
  }

  const auto step = [&](typename Loaders::Staged& oldest, bool refills) {
    loaders.commit(oldest, lds, 0);
    if (refills) loaders.fetch(oldest);
    arch::block_barrier();
    multiply_stage(tile, lds, 0, [] {});
    arch::block_barrier();
  };
  CKT_KEEP_ROLLED
  for (; steps >= Config::prefetch; steps -= Config::prefetch) {
    CKT_UNROLL
    for (int i = 0; i < Config::prefetch; ++i) step(staged[i], true);
  }
  CKT_UNROLL
  for (int i = 0; i < Config::prefetch - 1; ++i) {
    if (i < steps) step(staged[i], false);
  }
}

// compv3: one LDS stage, which is read into registers ahead of use, so that it can be refilled
// while its step is still being multiplied: step i is in fragments, i + 1 goes to LDS, i + 2 is in
// flight.
template <class Config, class Loaders>
CKT_DEVICE void run_compv3(WaveTile<Config>& tile, Loaders& loaders, int steps, arch::Lds lds) {
  using Tile = WaveTile<Config>;
  constexpr int kLast = Shape<Config>::kSlices - 1;
  // Half of the last slice's products are held back, to cover the next step's first read.
  constexpr int kHeld = kLast > 0 ? Tile::kFragments / 2 : 0;
  constexpr int kHeldProducts = Tile::kProductsPerSlice / Tile::kFragments * kHeld;

  typename Loaders::Staged staged;
  typename Tile::Slice slices[kLast + 1];
  loaders.template fetch<true>(staged);
  loaders.commit(staged, lds, 0);
  loaders.fetch(staged);
  arch::block_barrier();
  tile.read(slices[0], lds, 0, 0);

  CKT_KEEP_ROLLED
  do {
    if constexpr (kLast > 0) {
      CKT_UNROLL
      for (int s = 1; s <= kLast; ++s) tile.read(slices[s], lds, 0, s);
      tile.multiply(slices[0], 0);
      interleave<Tile::kProductsPerSlice, 0, 0, kLast * Tile::kReadsPerSlice>();
    }
    arch::block_barrier();

    loaders.commit(staged, lds, 0);
    loaders.fetch(staged);
    CKT_UNROLL
    for (int s = 1; s < kLast; ++s) tile.multiply(slices[s], s);
    tile.multiply(slices[kLast], kLast, 0, Tile::kFragments - kHeld);
    interleave<larger(kLast, 1) * Tile::kProductsPerSlice - kHeldProducts, Loaders::kStores,
               Loaders::kLoads, 0>();
    arch::block_barrier();

    tile.read(slices[0], lds, 0, 0);
    tile.multiply(slices[kLast], kLast, Tile::kFragments - kHeld, Tile::kFragments);
    interleave<kHeldProducts, 0, 0, Tile::kReadsPerSlice>();
  } while (--steps > 0);
  arch::block_barrier();
}

// compv4: two LDS stages. One fills while the other feeds the matrix unit: one barrier a step.
template <class Config, class Loaders>
CKT_DEVICE void run_compv4(WaveTile<Config>& tile, Loaders& loaders, int steps, arch::Lds lds) {
  constexpr uint32_t kSecond = Shape<Config>::kStageBytes;
  typename Loaders::Staged staged;
  loaders.template fetch<true>(staged);
  loaders.commit(staged, lds, 0);
  loaders.fetch(staged);
  arch::block_barrier();

  const auto step = [&](uint32_t full, uint32_t empty) {
    multiply_stage<Config, Loaders::kStores, Loaders::kLoads>(tile, lds, full, [&] {
      loaders.commit(staged, lds, empty);
      loaders.fetch(staged);
    });
    arch::block_barrier();
  };
  CKT_KEEP_ROLLED
  for (; steps >= 2; steps -= 2) {
    step(0, kSecond);
    step(kSecond, 0);
  }
  if (steps == 1) {
    multiply_stage(tile, lds, 0, [] {});
    arch::block_barrier();
  }
}

// comp_async: two LDS stages, filled by loads that bypass the registers.
template <class Config, class Loaders>
CKT_DEVICE void run_comp_async(WaveTile<Config>& tile, Loaders& loaders, int steps, arch::Lds lds) {
  constexpr uint32_t kSecond = Shape<Config>::kStageBytes;
  loaders.template fetch_to_lds<true>(lds, 0);
  loaders.fetch_to_lds(lds, kSecond);
  const auto step = [&](uint32_t stage) {
    // The other stage's loads stay in flight.
    loaders.template wait_for_steps<1>();
    arch::barrier_past_async_loads();
    multiply_stage(tile, lds, stage, [] {});
    arch::barrier_past_async_loads();
    loaders.fetch_to_lds(lds, stage);
  };
  if constexpr (arch::kWaveSize == 64) {
    // With constant stages, no read needs a vector instruction for its address.
    CKT_KEEP_ROLLED
    for (;;) {
      step(0);
      if (--steps == 0) break;
      step(kSecond);
      if (--steps == 0) break;
    }
  } else {
    CKT_KEEP_ROLLED
    for (uint32_t stage = 0; steps > 0; --steps, stage = kSecond - stage) step(stage);
  }
  loaders.template wait_for_steps<0>();
  arch::block_barrier();
}

// preshuffle: A goes through two LDS stages, as in compv4. B goes from memory straight to the
// registers that the matrix unit reads: one step is in use, and the rest of the ring in flight.
template <class Config, class Loaders>
CKT_DEVICE void run_preshuffle(WaveTile<Config>& tile, Loaders& loaders, int steps, arch::Lds lds) {
  constexpr int kRing = Config::prefetch + 1;
  static_assert(kRing % 2 == 0);
  constexpr uint32_t kSecond = Shape<Config>::kStageBytes;
  typename Loaders::Staged ring[kRing];
  loaders.template fetch<true>(ring[0]);
  CKT_UNROLL
  for (int i = 1; i < kRing - 1; ++i) {
    arch::schedule_fence();  // As in run_mem.
    loaders.fetch(ring[i]);
  }
  arch::schedule_fence();
  loaders.fetch_a(ring[kRing - 1]);
  loaders.commit(ring[0], lds, 0);
  arch::block_barrier();

  // A's registers are free once it is in LDS, and B's only when its step has ended.
  const auto step = [&](int i, bool refills) {
    if (refills) loaders.fetch_b(ring[(i + kRing - 1) % kRing]);
    const auto refill = [&] {
      loaders.commit(ring[(i + 1) % kRing], lds, (i + 1) % 2 * kSecond);
      if (refills) loaders.fetch_a(ring[i]);
    };
    multiply_stage<Config, Loaders::kStores, Loaders::kLoadsOfA>(tile, lds, i % 2 * kSecond, refill,
                                                                 ring[i].b.vectors);
    arch::block_barrier();
  };
  CKT_KEEP_ROLLED
  for (; steps >= kRing; steps -= kRing) {
    CKT_UNROLL
    for (int i = 0; i < kRing; ++i) step(i, true);
  }
  CKT_UNROLL
  for (int i = 0; i < kRing - 1; ++i) {
    if (i < steps) step(i, false);
  }
}

template <class Config, class Loaders>
CKT_DEVICE void run_pipeline(WaveTile<Config>& tile, Loaders& loaders, int steps, arch::Lds lds) {
  if constexpr (Config::pipeline == Pipeline::mem) {
    run_mem(tile, loaders, steps, lds);
  } else if constexpr (Config::pipeline == Pipeline::compv3) {
    run_compv3(tile, loaders, steps, lds);
  } else if constexpr (Config::pipeline == Pipeline::compv4) {
    run_compv4(tile, loaders, steps, lds);
  } else if constexpr (Config::pipeline == Pipeline::comp_async) {
    run_comp_async(tile, loaders, steps, lds);
  } else if constexpr (Config::pipeline == Pipeline::pingpong) {
    PingPong<Config>::run(tile, loaders, steps, lds);
  } else {
    run_preshuffle(tile, loaders, steps, lds);
  }
}

}  // namespace ckt::wave
