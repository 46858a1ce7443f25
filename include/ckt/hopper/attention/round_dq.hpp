// Scales and rounds the backward kernel's fp32 sums into dq. A block takes a tile of queries.
#pragma once

#include "ckt/hopper/attention/fragments.hpp"
#include "ckt/map/tma_attention_plan.hpp"

namespace ckt::hopper {

template <class Config>
struct RoundDq {
  using Params = map::DqPlan;
  using T = typename Config::Element;
  static_assert(Config::threads == 128);
  static constexpr int kColumns = 2 * map::DqSums::kChunkColumns;

  CKT_DEVICE static void run(const Params& params, arch::Lds) {
    const AttentionParams& problem = params.plan.problem.forward;
    const map::DqSums& sums = params.dq;
    arch::wait_for_previous_kernel();
    const map::LineTile tile =
        map::tile_of(params.plan.query_grid, arch::block_index(), problem.query_starts,
                     problem.sequences, problem.queries);
    const map::Sequence sequence = map::sequence_of<false>(problem, tile.sequence);
    if (tile.first >= sequence.q.count) return;
    // A tile that no key reaches may never have been written.
    const bool has_sums =
        !sequence.band.keys_of({tile.first, tile.first + sums.tile_rows}).is_empty();
    const int64_t index = tile.line * sums.tiles_per_head +
                          sums.first_tile(sequence, problem.is_packed(), sums.tile_rows) +
                          tile.first / sums.tile_rows;
    const auto* from = reinterpret_cast<const Array<float, 4>*>(sums.data + index * sums.tile_rows *
                                                                                sums.tile_columns) +
                       arch::thread_index();
    const int lane = arch::thread_index() % arch::kWaveSize;
    for (int first = tile.first; first < tile.first + sums.tile_rows; first += 64) {
      for (int column = 0; column < sums.tile_columns; column += kColumns) {
        float values[kColumns / 2];
        CKT_UNROLL
        for (int e = 0; e < kColumns / 2; e += 4, from += Config::threads) {
          const auto four = has_sums ? arch::global_load(from) : Array<float, 4>{};
          CKT_UNROLL
          for (int i = 0; i < 4; ++i) values[e + i] = four[i];
        }
        CKT_UNROLL
        for (int half = 0; half < 2; ++half) {
          const int query = first + row_of(arch::thread_index() / arch::kWaveSize, lane, half);
          T* row =
              params.plan.problem.dq.row<T>(sequence.q.entry, tile.line, sequence.q.first + query);
          store_row(values, half, problem.scale, row + column,
                    query < sequence.q.count ? problem.head_size - column : 0, lane);
        }
      }
    }
  }
};

}  // namespace ckt::hopper
