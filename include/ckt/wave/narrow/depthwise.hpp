// Depthwise layers, forward and backward data, by plain multiply-adds. A lane holds a patch of
// results for two channels, and slides each row of the filter over a row of the window.
#pragma once

#include "ckt/wave/narrow/fetch_ahead.hpp"
#include "ckt/wave/narrow/results.hpp"

namespace ckt::narrow {

template <class Config>
struct Depthwise {
  using Params = DepthwisePlan;
  using Element = typename Config::Element;
  using Loader = WindowLoader<Config>;
  using Pair = Array<float, 2>;
  // By (column, channel).
  struct Row {
    float sums[kPatchColumns * 2];
  };
  using Patch = Row[kPatchRows];

  static constexpr int kTeams = Config::threads / kDepthwiseLanes;
  static constexpr uint32_t kTapBytes = kDepthwiseChannels * sizeof(float);

  CKT_DEVICE static void run(const Params& plan, arch::Lds lds) {
    const Worker worker = Worker::of(plan.tiling);
    const int32_t first = worker.job * kDepthwiseChannels;
    const Slice slice{first, 1, smaller(kDepthwiseChannels, plan.filter.outputs - first)};
    const int32_t channel = first + arch::thread_index() % kDepthwiseLanes * 2;
    Pair bias = {};
    if constexpr (Config::is_forward) {
      bias = load_bias<Element, 2>(plan.finish, channel, plan.filter.outputs - channel);
    }
    if constexpr (Config::fetches_ahead) {
      load_weights(arch::afresh(plan), channel, lds);
      // A later wait for the bias would be one for the next window too.
      if constexpr (Config::is_forward) arch::compute_now(bias[0]), arch::compute_now(bias[1]);
      return for_each_tile<Config>(
          plan.tiling, worker, {plan.source, slice}, lds,
          [&](Place origin) { run_tile(plan, origin, channel, bias, lds); });
    }
    CKT_KEEP_ROLLED
    for (uint32_t tile = worker.index; tile < plan.tiling.tiles.count;
         tile += plan.tiling.workers) {
      const Place origin = arch::afresh(plan.tiling).origin(tile);
      Loader::start(arch::afresh(plan.source), origin, slice, lds);
      if (tile == worker.index) load_weights(arch::afresh(plan), channel, lds);
      Loader::wait();
      run_tile(plan, origin, channel, bias, lds);
      arch::block_barrier();
    }
  }

 private:
  CKT_DEVICE static void load_weights(const Params& plan, int32_t channel, arch::Lds lds) {
    const Filter& filter = plan.filter;
    const uint32_t taps = filter.rows * filter.columns.divisor;
    CKT_KEEP_ROLLED
    for (uint32_t first = arch::wave_index() * (arch::kWaveSize / kDepthwiseLanes); first < taps;
         first += kTeams) {
      const uint32_t tap = smaller(first + lane_index() / kDepthwiseLanes, taps - 1);
      const uint32_t row = filter.columns.quotient(tap);
      const Element* weight = static_cast<const Element*>(filter.data) +
                              channel * filter.output_stride + row * filter.row_stride +
                              (tap - row * filter.columns.divisor) * filter.column_stride;
      const Pair pair =
          math::load_run<Element, 2>(weight, filter.output_stride, filter.outputs - channel, false);
      arch::lds_store<8>(lds, plan.weights_start + tap * kTapBytes + pair_index() * 8,
                         bit_cast<arch::Words<8>>(pair));
    }
  }

  CKT_DEVICE static uint32_t pair_index() { return arch::thread_index() % kDepthwiseLanes; }

  CKT_DEVICE static void run_tile(const Params& plan, Place origin, int32_t channel, Pair bias,
                                  arch::Lds lds) {
    CKT_KEEP_ROLLED
    for (int row = 0; row < (Config::is_forward ? 1 : plan.down.phases); ++row) {
      CKT_KEEP_ROLLED
      for (int column = 0; column < (Config::is_forward ? 1 : plan.across.phases); ++column) {
        run_phase(plan, origin, {0, row, column}, channel, bias, lds);
      }
    }
  }

  CKT_DEVICE static void run_phase(const Params& plan, Place origin, Place phase, int32_t channel,
                                   Pair bias, arch::Lds lds) {
    CKT_KEEP_ROLLED
    for (uint32_t first = arch::wave_index() * (arch::kWaveSize / kDepthwiseLanes);
         first < plan.patches.count; first += kTeams) {
      const uint32_t index = first + lane_index() / kDepthwiseLanes;
      const Place at = plan.patches[smaller(index, plan.patches.count - 1)];
      const Place position{at.image, at.row * kPatchRows, at.column * kPatchColumns};
      Patch patch;
      CKT_UNROLL
      for (int i = 0; i < kPatchRows * kPatchColumns * 2; ++i) {
        patch[i % kPatchRows].sums[i / kPatchRows] = bias[i / kPatchRows % 2];
      }
      // At stride one, the loads' offsets are constants.
      if (!Config::is_forward || plan.source.column_step == 1) {
        sum_taps(plan, position, phase, 1, patch, lds);
      } else {
        sum_taps(plan, position, phase, plan.source.column_step, patch, lds);
      }
      const Place pixel{origin.image + position.image,
                        (origin.row + position.row) * plan.down.phases + phase.row,
                        (origin.column + position.column) * plan.across.phases + phase.column};
      if (index < plan.patches.count && pixel.image < plan.result.images &&
          channel < plan.filter.outputs) {
        store(arch::afresh(plan), pixel, channel, patch);
      }
    }
  }

  CKT_DEVICE static void sum_taps(const Params& plan, Place position, Place phase, int32_t step,
                                  Patch& patch, arch::Lds lds) {
    const Window& window = plan.source;
    const PhaseTaps &down = plan.down.taps[phase.row], &across = plan.across.taps[phase.column];
    uint32_t pixels = window.address(position) + down.offset * window.row_bytes +
                      across.offset * window.pixel_bytes + pair_index() * 2 * sizeof(Element);
    const uint32_t row_of_taps = plan.filter.columns.divisor * kTapBytes;
    uint32_t weights = plan.weights_start + down.first * row_of_taps + across.first * kTapBytes +
                       pair_index() * sizeof(Pair);
    const int32_t chains = smaller(plan.chain_step, across.count);
    CKT_KEEP_ROLLED
    for (int row = 0; row < down.count; ++row) {
      CKT_KEEP_ROLLED
      for (int chain = 0; chain < chains; ++chain) {
        CKT_KEEP_ROLLED
        for (int tap = chain; tap < across.count; tap += kChainTaps * plan.chain_step) {
          slide(plan, pixels + tap * plan.across.spacing * window.pixel_bytes,
                weights + tap * across.filter_step * kTapBytes,
                plan.chain_step * across.filter_step * kTapBytes, across.count - tap, step, patch,
                lds);
        }
      }
      pixels += plan.down.spacing * window.row_bytes;
      weights += down.filter_step * row_of_taps;
    }
  }

  // Each tap needs one new pixel for each row of the patch.
  CKT_DEVICE static void slide(const Params& plan, uint32_t pixels, uint32_t weights,
                               uint32_t weight_step, int taps_left, int32_t step, Patch& patch,
                               arch::Lds lds) {
    const uint32_t column_bytes = step * kDepthwiseChannels * sizeof(Element);
    const uint32_t row_bytes = plan.source.row_step * plan.source.row_bytes;
    Pair held[kPatchRows][kPatchColumns + kChainTaps - 1];
    const auto load_column = [&](int column) {
      CKT_UNROLL
      for (int row = 0; row < kPatchRows; ++row) {
        held[row][column] =
            load_pair<Element>(lds, pixels + row * row_bytes + column * column_bytes);
      }
    };
    CKT_UNROLL
    for (int column = 0; column < kPatchColumns - 1; ++column) load_column(column);
    CKT_UNROLL
    for (int tap = 0; tap < kChainTaps; ++tap) {
      if (tap > 0 && tap * plan.chain_step >= taps_left) break;
      const Pair weight = load_pair<float>(lds, weights + tap * weight_step);
      load_column(kPatchColumns - 1 + tap);
      CKT_UNROLL
      for (int i = 0; i < kPatchColumns * 2; ++i) {
        CKT_UNROLL
        for (int row = 0; row < kPatchRows; ++row) {
          patch[row].sums[i] += held[row][i / 2 + tap][i % 2] * weight[i % 2];
        }
      }
    }
  }

  // Rolled, so that there is one copy of the activations.
  CKT_DEVICE static void store(const Params& plan, Place pixel, int32_t channel, Patch& patch) {
    static_assert(kPatchRows == 2);
    const Tensor& result = plan.result;
    const int32_t step = Config::is_forward ? 1 : plan.across.phases;
    const int32_t stride = step * result.column_stride, room = result.columns - pixel.column;
    CKT_KEEP_ROLLED
    for (int i = 0; i < kPatchRows && pixel.row < result.rows; ++i) {
      float (&sums)[kPatchColumns * 2] = patch[0].sums;
      if constexpr (Config::is_forward) math::activate(plan.finish, sums, kPatchColumns * 2);
      Element* first = pixel_of<Element>(result, pixel) + channel * result.channel_stride;
      const auto store_row = [&](bool is_vector, bool is_whole) {
        CKT_UNROLL
        for (int column = 0; column < kPatchColumns; ++column, first += stride) {
          if (!is_whole && column * step >= room) break;
          math::store_elements(first, result.channel_stride, plan.filter.outputs - channel,
                               is_vector,
                               rounded<Element>(Pair{sums[2 * column], sums[2 * column + 1]}));
        }
      };
      if (CKT_RARELY(!result.has_vectors)) {
        store_row(false, false);
      } else if (room > (kPatchColumns - 1) * step) {
        store_row(true, true);
      } else {
        store_row(true, false);
      }
      patch[0] = patch[1];
      pixel.row += plan.down.phases;
    }
  }
};

}  // namespace ckt::narrow
