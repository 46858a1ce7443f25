// How a wave's sums reach math::finish_run. Both ways are rolled loops, in which a chain of uniform
// branches picks the registers: the general epilogue, unrolled over them, would spill.
#pragma once

#include "ckt/math/epilogue.hpp"
#include "ckt/wave/wave_tile.hpp"

namespace ckt::wave {

// cshuffle: through LDS, a patch at a time, so that stores are wide and contiguous.
template <class Config, class Plan>
CKT_DEVICE void store_shuffled(const WaveTile<Config>& tile, const Plan& plan,
                               const map::WorkItem& item, int64_t first_row, int64_t first_column,
                               arch::Lds lds) {
  using S = Shape<Config>;
  using Unit = typename S::Unit;
  using Sum = typename S::Sum;
  constexpr int kFragmentBytes = S::kFragment * S::kFragment * sizeof(Sum);
  static_assert(S::kWaves * kFragmentBytes <= Config::lds_bytes);
  // 64 columns make a whole cache line of 16-bit results.
  constexpr int kAbreast = [] {
    int fragments = 64 / S::kFragment;
    while (S::kFragmentsN % fragments != 0 ||
           S::kWaves * fragments * kFragmentBytes > Config::lds_bytes) {
      fragments /= 2;
    }
    return fragments;
  }();
  constexpr int kColumns = kAbreast * S::kFragment;
  constexpr int kPatchesN = S::kFragmentsN / kAbreast;
  constexpr int kStoreRun = smaller(Unit::kRun, 4);
  using Rows = map::SwizzledRows<kColumns * sizeof(Sum), S::kFragment>;
  const int lane = tile.lane.index;
  const uint32_t base = tile.lane.wave * kAbreast * kFragmentBytes;

  const auto write_fragment = [&](const arch::Vector<Sum, Unit::kValues>& sums, int column) {
    CKT_UNROLL
    for (int e = 0; e < Unit::kValues; e += kStoreRun) {
      arch::Words<4 * kStoreRun> run;
      CKT_UNROLL
      for (int i = 0; i < kStoreRun; ++i) run[i] = bit_cast<uint32_t>(Sum{sums[e + i]});
      const uint32_t byte = (column + Unit::column(lane, e)) * sizeof(Sum);
      arch::lds_store<4 * kStoreRun>(
          lds, base + Rows::offset(Unit::a_row(lane, Unit::held_row(e)), byte), run);
    }
  };

  CKT_KEEP_ROLLED
  for (int patch = 0; patch < S::kFragmentsM * kPatchesN; ++patch) {
    if (patch > 0) arch::block_barrier();
    CKT_UNROLL
    for (int p = 0; p < S::kFragmentsM * kPatchesN; ++p) {
      if (p != patch) continue;
      CKT_UNROLL
      for (int n = 0; n < kAbreast; ++n) {
        write_fragment(tile.sums[p / kPatchesN][p % kPatchesN * kAbreast + n], n * S::kFragment);
      }
      arch::keep_branch();
    }
    arch::block_barrier();
    math::finish_patch<Sum, S::kFragment, kColumns, Rows>(
        plan, item, first_row + patch / kPatchesN * S::kFragment,
        first_column + patch % kPatchesN * kColumns, lds, base, lane);
  }
}

// default: each lane stores its own short runs from registers, with no LDS and no barrier.
template <class Config, class Plan>
CKT_DEVICE void store_direct(const WaveTile<Config>& tile, const Plan& plan,
                             const map::WorkItem& item, int64_t first_row, int64_t first_column) {
  using S = Shape<Config>;
  using Unit = typename S::Unit;
  using Sum = typename S::Sum;
  constexpr int kRunsPerFragment = Unit::kValues / Unit::kRun;
  constexpr int kRuns = S::kFragmentsM * S::kFragmentsN * kRunsPerFragment;

  CKT_KEEP_ROLLED
  for (int run = 0; run < kRuns; ++run) {
    Array<Sum, Unit::kRun> values = {};
    CKT_UNROLL
    for (int r = 0; r < kRuns; ++r) {
      if (r != run) continue;
      const int fragment = r / kRunsPerFragment;
      const auto& sums = tile.sums[fragment / S::kFragmentsN][fragment % S::kFragmentsN];
      CKT_UNROLL
      for (int i = 0; i < Unit::kRun; ++i) values[i] = sums[r % kRunsPerFragment * Unit::kRun + i];
      arch::keep_branch();
    }
    const int fragment = run / kRunsPerFragment;
    const int e = run % kRunsPerFragment * Unit::kRun;
    const int row =
        fragment / S::kFragmentsN * S::kFragment + Unit::a_row(tile.lane.index, Unit::held_row(e));
    const int column = fragment % S::kFragmentsN * S::kFragment + Unit::column(tile.lane.index, e);
    math::finish_run(plan, item, first_row + row, first_column + column, values);
  }
}

template <class Config, class Plan>
CKT_DEVICE void finish_item(WaveTile<Config>& tile, const Plan& plan, const map::WorkItem& item,
                            arch::Lds lds) {
  using S = Shape<Config>;
  tile.lane = Lane::afresh<S::kThreads>();
  const int64_t row = item.row + S::first_row(tile.lane.wave);
  const int64_t column = item.column + S::first_column(tile.lane.wave);
  if constexpr (Config::epilogue == EpilogueKind::cshuffle) {
    store_shuffled(tile, plan, item, row, column, lds);
    arch::block_barrier();  // The next item refills LDS.
  } else {
    store_direct(tile, plan, item, row, column);
  }
}

}  // namespace ckt::wave
