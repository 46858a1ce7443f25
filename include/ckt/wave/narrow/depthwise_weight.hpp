// Depthwise layers' backward weight. A lane keeps the sums of one chain of taps for two channels
// through all its block's tiles.
#pragma once

#include "ckt/wave/narrow/fetch_ahead.hpp"
#include "ckt/wave/narrow/results.hpp"

namespace ckt::narrow {

template <class Config>
struct DepthwiseWeight {
  using Params = DepthwiseWeightPlan;
  using Element = typename Config::Element;
  using Loader = WindowLoader<Config>;
  using Pair = Array<float, 2>;
  using Sums = Pair[kChainTaps];

  static constexpr uint32_t kPixelBytes = kDepthwiseChannels * sizeof(Element);

  struct Chain {
    int32_t row, column;  // Its first tap.
    int32_t share;
    bool exists;
  };

  CKT_DEVICE static void run(const Params& plan, arch::Lds lds) {
    if (plan.partials.is_adding_up) return add_up<Config>(plan.partials, plan.filter, lds);
    const Worker worker = Worker::of(plan.tiling);
    const uint32_t slice_index = plan.chain_sets.quotient(worker.job);
    const int32_t first = slice_index * kDepthwiseChannels;
    const Slice slice{first, 1, smaller(kDepthwiseChannels, plan.filter.outputs - first)};
    const Chain chain = chain_of(plan, worker.job - slice_index * plan.chain_sets.divisor);
    write_zeros(lds, plan.zeros_start, plan.zeros_bytes);
    Sums sums = {};
    if constexpr (Config::fetches_ahead) {
      for_each_tile<Config>(
          plan.tiling, worker, {{plan.x, slice}, {plan.dy, slice}}, lds, [](Place) {},
          [&](Place origin) { run_tile(plan, origin, chain, sums, lds); });
    } else {
      CKT_KEEP_ROLLED
      for (uint32_t tile = worker.index; tile < plan.tiling.tiles.count;
           tile += plan.tiling.workers) {
        const Place origin = plan.tiling.origin(tile);
        CKT_KEEP_ROLLED
        for (int i = 0; i < 2; ++i) Loader::start(i ? plan.dy : plan.x, origin, slice, lds);
        Loader::wait();
        run_tile(plan, origin, chain, sums, lds);
        arch::block_barrier();
      }
    }
    store(plan, worker, chain, first + pair_index() * 2, sums, lds);
  }

 private:
  CKT_DEVICE static uint32_t pair_index() { return arch::thread_index() % kDepthwiseLanes; }

  CKT_DEVICE static Chain chain_of(const Params& plan, uint32_t set) {
    const uint32_t team = arch::thread_index() / kDepthwiseLanes;
    const uint32_t per_job = plan.chains_per_job, per_row = plan.chains_per_row;
    const uint32_t index = set * per_job + team % per_job, step = plan.chain_step;
    const int32_t row = index / per_row, share = team / per_job;
    const int32_t column = index % per_row % step + index % per_row / step * kChainTaps * step;
    const bool exists = share < plan.shares && row < plan.filter.rows &&
                        column < static_cast<int32_t>(plan.filter.columns.divisor);
    // An idle team that reads what its neighbour does takes no bank of its own.
    if (arch::kWaveSize == 64 && !exists) {
      const int32_t last = plan.filter.rows - 1;
      if (share >= plan.shares) return {last, 0, plan.shares - 1, false};
      return {smaller(row, last), 0, share, false};
    }
    return exists ? Chain{row, column, share, true} : Chain{};
  }

  // At stride one, the loads' offsets are constants.
  CKT_DEVICE static void run_tile(const Params& plan, Place origin, const Chain& chain, Sums& sums,
                                  arch::Lds lds) {
    if (plan.x.column_step == 1) {
      sum_tile(plan, origin, chain, kPixelBytes, sums, lds);
    } else {
      sum_tile(plan, origin, chain, plan.x.column_step * kPixelBytes, sums, lds);
    }
  }

  // A position beyond dy must not meet x, where its zero might find an infinity. Such columns are
  // left out, and such rows read zeros.
  CKT_DEVICE static void sum_tile(const Params& plan, Place origin, const Chain& chain,
                                  uint32_t column_bytes, Sums& sums, arch::Lds lds) {
    const Tensor& dy = plan.dy.tensor;
    const Place size = plan.tiling.size;
    const int32_t lines = smaller(size.image, dy.images - origin.image) * size.row;
    const int32_t columns = smaller(size.column, dy.columns - origin.column);
    const uint32_t lane_offset = pair_index() * 2 * sizeof(Element);
    const uint32_t tap_offset = chain.row * plan.row_spacing * plan.x.row_bytes +
                                chain.column * plan.column_spacing * kPixelBytes;
    CKT_KEEP_ROLLED
    for (int32_t first = 0; first < lines; first += plan.shares) {
      const int32_t line = smaller(first + chain.share, lines - 1);
      const int32_t image = plan.tile_rows.quotient(line);
      const Place position{image, line - image * size.row, 0};
      const bool counts = first + chain.share < lines && origin.row + position.row < dy.rows;
      uint32_t x_at =
          (counts ? plan.x.address(position) + tap_offset : plan.zeros_start) + lane_offset;
      uint32_t dy_at = (counts ? plan.dy.address(position) : plan.zeros_start) + lane_offset;
      const auto advance = [&]<int kColumns>(Array<Pair, kColumns> gradients) {
        slide(plan, x_at, dy_at, column_bytes, gradients, sums, lds);
        x_at += kColumns * column_bytes;
        dy_at += kColumns * kPixelBytes;
      };
      int32_t left = columns;
      CKT_KEEP_ROLLED
      for (; left >= kPatchColumns; left -= kPatchColumns) advance(Array<Pair, kPatchColumns>{});
      CKT_KEEP_ROLLED
      for (; left > 0; --left) advance(Array<Pair, 1>{});
    }
  }

  // A shorter chain than the longest also sums taps that the filter lacks, and drops them later.
  template <int kColumns>
  CKT_DEVICE static void slide(const Params& plan, uint32_t x_at, uint32_t dy_at,
                               uint32_t column_bytes, Array<Pair, kColumns>& gradients, Sums& sums,
                               arch::Lds lds) {
    Pair held[kColumns + kChainTaps - 1];
    CKT_UNROLL
    for (int i = 0; i < kColumns; ++i) {
      gradients[i] = load_pair<Element>(lds, dy_at + i * kPixelBytes);
      held[i] = load_pair<Element>(lds, x_at + i * column_bytes);
    }
    CKT_UNROLL
    for (int tap = 0; tap < kChainTaps; ++tap) {
      if (tap > 0) {
        if (tap >= plan.longest_chain) break;
        const int newest = kColumns - 1 + tap;
        held[newest] = load_pair<Element>(lds, x_at + newest * column_bytes);
      }
      CKT_UNROLL
      for (int i = 0; i < kColumns * 2; ++i) {
        sums[tap][i % 2] += gradients[i / 2][i % 2] * held[i / 2 + tap][i % 2];
      }
    }
  }

  // Adds up the shares, in order.
  CKT_DEVICE static void store(const Params& plan, Worker worker, const Chain& chain,
                               int32_t channel, const Sums& sums, arch::Lds lds) {
    const auto place = [](int tap, uint32_t thread) {
      return (tap * Config::threads + thread) * 8;
    };
    CKT_UNROLL
    for (int tap = 0; tap < kChainTaps; ++tap) {
      arch::lds_store<8>(lds, place(tap, arch::thread_index()),
                         bit_cast<arch::Words<8>>(sums[tap]));
    }
    arch::block_barrier();
    const Partials& partials = plan.partials;
    const uint32_t lanes = plan.chains_per_job * kDepthwiseLanes;
    const uint32_t thread = arch::thread_index(), columns = plan.filter.columns.divisor;
    CKT_KEEP_ROLLED
    for (int tap = 0; tap < plan.longest_chain; ++tap) {
      Pair total = {};
      CKT_KEEP_ROLLED
      for (int share = 0; share < plan.shares; ++share) {
        const Pair part =
            load_pair<float>(lds, place(tap, share * lanes + smaller(thread, lanes - 1)));
        total = {total[0] + part[0], total[1] + part[1]};
      }
      const uint32_t column = chain.column + tap * plan.chain_step;
      if (!chain.exists || thread >= lanes || column >= columns || channel >= plan.filter.outputs) {
        continue;
      }
      float* sum = partials.data + worker.index * partials.slot_size +
                   (chain.row * columns + column) * partials.padded_outputs.divisor + channel;
      math::store_elements(sum, 1, 2, true, total);
    }
  }
};

}  // namespace ckt::narrow
