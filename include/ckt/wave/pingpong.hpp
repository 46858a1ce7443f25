// pingpong: eight waves, of which each SIMD has one of the first four and one of the last four.
//
// Every wave alternates between a phase of memory and a phase of products, each ended by a barrier.
// The last four run one phase behind, so a SIMD's matrix unit always has one wave to itself:
//
//   waves 0-3   memory 0 | products 0 | memory 1   | products 1 |
//   waves 4-7            | memory 0   | products 0 | memory 1   | products 1
//
// All that the waves do in one phase of memory is thus over before any of them starts the next.
#pragma once

#include "ckt/wave/wave_tile.hpp"

namespace ckt::wave {

template <class Config>
class PingPong {
  using S = Shape<Config>;
  using Tile = WaveTile<Config>;
  using Step = typename Tile::Slice[S::kSlices];
  static_assert(S::kWaves == 8);

 public:
  template <class Loaders>
  CKT_DEVICE static void run(Tile& tile, Loaders& loaders, int steps, arch::Lds lds) {
    if constexpr (S::kLoadsToLds) {
      straight_to_lds(tile, loaders, steps, lds);
    } else {
      through_registers(tile, loaders, steps, lds);
    }
  }

 private:
  // Two stages. A phase of memory reads step i, stores step i + 1, and starts the loads of i + 2.
  template <class Loaders>
  CKT_DEVICE static void through_registers(Tile& tile, Loaders& loaders, int steps, arch::Lds lds) {
    typename Loaders::Staged staged;
    loaders.template fetch<true>(staged);
    loaders.commit(staged, lds, 0);
    loaders.fetch(staged);
    fall_out_of_step(tile);

    const auto take_step = [&](uint32_t full, uint32_t empty) {
      Step step;
      CKT_UNROLL
      for (int s = 0; s < S::kSlices; ++s) tile.read(step[s], lds, full, s);
      arch::schedule_fence();
      loaders.commit(staged, lds, empty);
      loaders.fetch(staged);
      // Each load goes out as soon as its registers are free, so some are always in flight.
      CKT_UNROLL
      for (int load = 0; load < Loaders::kLoads; ++load) {
        constexpr int kStores = ceil_div(Loaders::kStores, larger(Loaders::kLoads, 1));
        arch::schedule_next<arch::Unit::lds_store, kStores>();
        arch::schedule_next<arch::Unit::global_load, 1>();
      }
      multiply(tile, step, 0, S::kFragmentsM);
    };
    CKT_KEEP_ROLLED
    for (; steps >= 2; steps -= 2) {
      take_step(0, S::kStageBytes);
      take_step(S::kStageBytes, 0);
    }
    if (steps == 1) {
      Step step;
      CKT_UNROLL
      for (int s = 0; s < S::kSlices; ++s) tile.read(step[s], lds, 0, s);
      multiply(tile, step, 0, S::kFragmentsM);
    }
    fall_into_step(tile);
  }

  // A step takes two turns, one for each half of a wave's rows. B is read in the first, so the
  // second can refill its stage. A is read in both, and has a third stage. The one wait of step i
  // is for step i + 1, and leaves all of i + 2 in flight.
  template <class Loaders>
  CKT_DEVICE static void straight_to_lds(Tile& tile, Loaders& loaders, int steps, arch::Lds lds) {
    constexpr uint32_t kBytesOfA = S::kOffsetOfB, kBytesOfB = S::kStageBytes - kBytesOfA;
    constexpr uint32_t kFirstOfB = 3 * kBytesOfA;
    constexpr int kHalf = S::kFragmentsM / 2;
    static_assert(kFirstOfB + 2 * kBytesOfB <= Config::lds_bytes);

    uint32_t a = 0, free_a = 2 * kBytesOfA, b = kFirstOfB;
    loaders.template fetch_a_to_lds<true>(lds, a);
    loaders.template fetch_b_to_lds<true>(lds, b);
    loaders.fetch_a_to_lds(lds, a + kBytesOfA);
    loaders.fetch_b_to_lds(lds, b + kBytesOfB);
    loaders.template wait_for_steps<1>();
    fall_out_of_step(tile);

    CKT_KEEP_ROLLED
    do {
      Step step;
      CKT_UNROLL
      for (int s = 0; s < S::kSlices; ++s) {
        tile.template read<0, 0>(step[s], lds, b - S::kOffsetOfB, s);
        tile.template read<0, kHalf, false>(step[s], lds, a, s);
      }
      arch::schedule_fence();
      loaders.fetch_a_to_lds(lds, free_a);
      multiply(tile, step, 0, kHalf);

      CKT_UNROLL
      for (int s = 0; s < S::kSlices; ++s) {
        tile.template read<kHalf, S::kFragmentsM, false>(step[s], lds, a, s);
      }
      arch::schedule_fence();
      loaders.fetch_b_to_lds(lds, b);
      loaders.template wait_for_steps<1>();
      multiply(tile, step, kHalf, S::kFragmentsM);

      free_a = a;
      a = a == 2 * kBytesOfA ? 0 : a + kBytesOfA;
      b = 2 * kFirstOfB + kBytesOfB - b;
    } while (--steps > 0);
    loaders.template wait_for_steps<0>();
    fall_into_step(tile);
  }

  // Ends a phase of memory, and runs one of products, for these rows of fragments.
  CKT_DEVICE static void multiply(Tile& tile, const Step& step, int begin, int end) {
    end_phase();
    arch::set_priority<1>();
    arch::schedule_fence();
    CKT_UNROLL
    for (int s = 0; s < S::kSlices; ++s) {
      tile.multiply(step[s], s, begin * S::kFragmentsN, end * S::kFragmentsN);
    }
    arch::schedule_fence();
    arch::set_priority<0>();
    end_phase();
  }

  CKT_DEVICE static void end_phase() {
    arch::schedule_fence();
    arch::barrier_past_async_loads();
    arch::schedule_fence();
  }

  CKT_DEVICE static bool is_behind(const Tile& tile) { return tile.lane.wave >= S::kWaves / 2; }

  CKT_DEVICE static void fall_out_of_step(const Tile& tile) {
    end_phase();
    if (is_behind(tile)) end_phase();
  }

  // The last barrier keeps the epilogue's stores from the last loads of the waves behind.
  CKT_DEVICE static void fall_into_step(const Tile& tile) {
    if (!is_behind(tile)) end_phase();
    if constexpr (S::kLoadsToLds) arch::block_barrier();
  }
};

}  // namespace ckt::wave
