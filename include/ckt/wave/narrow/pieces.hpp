// What narrow groups and a stem's forward share. The matrix unit multiplies positions by one
// group's outputs, over a depth of pieces that lanes pick from the window by a table of offsets. No
// instruction mixes groups, and no zero weight meets a real pixel.
#pragma once

#include "ckt/wave/narrow/fetch_ahead.hpp"
#include "ckt/wave/narrow/results.hpp"

namespace ckt::narrow {

struct Job {
  int32_t first_group, groups;
  int32_t first_output, outputs;  // Of each group.
};

// Within a job.
struct Output {
  int32_t group, index;
};

// `Kernel` lays out the weights of its kOutputs outputs, and takes a wave's positions through
// `run_positions`.
template <class Config, class Kernel, int kOutputs>
struct ByPieces {
  using Params = GroupedPlan;
  using Element = typename Config::Element;
  using Loader = WindowLoader<Config>;
  using Unit = arch::MatrixUnit<Element, Element, kFragment, kFragment>;
  using Operand = arch::Words<Unit::kBytes>;

  static constexpr int kWaves = Config::threads / arch::kWaveSize;
  static constexpr int kPieces = Unit::kBytes / kPieceBytes;  // Of a lane, in a step.
  static constexpr uint32_t kStepBytes = kOutputs * kPiecesPerStep * kPieceBytes;

  CKT_DEVICE static void run(const Params& plan, arch::Lds lds) {
    const Worker worker = Worker::of(plan.tiling);
    const Job job = job_of(plan, worker.job);
    const Slice slice{job.first_group * plan.filter.inputs, job.groups, plan.filter.inputs};
    if constexpr (Config::is_forward) park_bias(plan, job, lds);
    write_zeros(lds, plan.zeros_start);
    if constexpr (Config::fetches_ahead) {
      load_weights(arch::afresh(plan), job, lds);
      return for_each_tile<Config>(plan.tiling, worker, {plan.source, slice}, lds,
                                   [&](Place origin) { run_tile(plan, job, origin, lds); });
    }
    CKT_KEEP_ROLLED
    for (uint32_t tile = worker.index; tile < plan.tiling.tiles.count;
         tile += plan.tiling.workers) {
      const Place origin = arch::afresh(plan.tiling).origin(tile);
      Loader::start(arch::afresh(plan.source), origin, slice, lds);
      if (tile == worker.index) load_weights(arch::afresh(plan), job, lds);
      Loader::wait();
      run_tile(plan, job, origin, lds);
      arch::block_barrier();
    }
  }

 protected:
  CKT_DEVICE static int32_t first_channel(const Params& plan, const Job& job) {
    return job.first_group * plan.filter.outputs + job.first_output;
  }

  // Of one of the wave's positions: its pixel in the window.
  CKT_DEVICE static uint32_t address_of(const Params& plan, uint32_t position, arch::Lds lds) {
    return arch::lds_load<4>(lds, places_of(plan) + kPositions * 8 + position * 4)[0];
  }

  // The same in the result, in elements. Negative if it has none there.
  CKT_DEVICE static int64_t offset_in_result(const Params& plan, uint32_t position, arch::Lds lds) {
    return bit_cast<int64_t>(arch::lds_load<8>(lds, places_of(plan) + position * 8));
  }

  // Where a lane reads a piece that the depth lacks. CDNA4 serves two lane groups at once, whose
  // pieces lie in alternate banks, and so must their zeros.
  CKT_DEVICE static uint32_t zeros_of(const Params& plan) {
    if constexpr (!Config::fetches_ahead || Config::skews_window) return plan.zeros_start;
    return plan.zeros_start + Unit::k_group(lane_index()) % 2 * kPieceBytes;
  }

  template <class AddressOf>
  CKT_DEVICE static Operand load_operand(arch::Lds lds, AddressOf address_of_piece) {
    Operand operand;
    CKT_UNROLL
    for (int p = 0; p < kPieces; ++p) {
      const auto piece = arch::lds_load<kPieceBytes>(lds, address_of_piece(p));
      operand[2 * p] = piece[0];
      operand[2 * p + 1] = piece[1];
    }
    return operand;
  }

  // Calls body(where the step's weights are, the offsets of the lane's pieces).
  template <class Body>
  CKT_DEVICE static void for_each_step(const Params& plan, Place phase, arch::Lds lds, Body body) {
    const uint32_t table = plan.offsets_start + Unit::k_group(lane_index()) * kPieces * 4;
    const auto offsets_of = [&](uint32_t step) {
      return arch::lds_load<4 * kPieces>(lds, table + step * kPiecesPerStep * 4);
    };
    const uint32_t* steps = plan.first_steps + phase.image;
    auto upcoming = offsets_of(steps[0]);
    uint32_t step = steps[0];
    // Only a phase of backward data can have no taps.
    if (!Config::is_forward && step == steps[1]) return;
    CKT_KEEP_ROLLED
    do {
      const auto offsets = upcoming;
      upcoming = offsets_of(step + 1);
      body(plan.weights_start + step * kStepBytes, offsets);
    } while (++step < steps[1]);
  }

  // Writes `count` channels of a position's pixel, from `channel` on.
  template <int N>
  CKT_DEVICE static void store_run(const Params& plan, uint32_t position, Element* channel,
                                   int count, Array<float, N> values, arch::Lds lds) {
    const int64_t offset = offset_in_result(plan, position, lds);
    if constexpr (Config::is_forward) {
      if (plan.finish.activation != Activation::none) math::activate(plan.finish, values, N);
    }
    if ((offset >= 0) & (count > 0)) {
      math::store_elements(channel + offset, plan.result.channel_stride, count,
                           plan.result.has_vectors, rounded<Element>(values));
    }
  }

 private:
  static constexpr int kPositions = Config::positions_per_wave;

  // Waves take turns at the positions of one phase after another.
  CKT_DEVICE static void run_tile(const Params& plan, const Job& job, Place origin, arch::Lds lds) {
    uint32_t first = arch::wave_index() * Config::positions_per_wave;
    for_each_phase(plan, [&](Place phase) {
      CKT_KEEP_ROLLED
      for (; first < plan.positions.count; first += kWaves * Config::positions_per_wave) {
        locate(arch::afresh(plan), origin, phase, first, lds);
        arch::wave_barrier();
        Kernel::run_positions(plan, job, phase, lds);
        arch::wave_barrier();
      }
      first -= round_up(plan.positions.count, Config::positions_per_wave);
    });
  }

  CKT_DEVICE static uint32_t pixel_address(const Window& window, Place position) {
    if constexpr (!Config::splits_columns) return window.address(position);
    return window.address({position.image, position.row, 0}) +
           window.column_offset(position.column * window.column_step, true);
  }

  CKT_DEVICE static uint32_t places_of(const Params& plan) {
    return plan.places_start + arch::thread_index() / arch::kWaveSize * kPositions * kPlaceBytes;
  }

  // Many lanes need each position, so one works it out for all.
  CKT_DEVICE static void locate(const Params& plan, Place origin, Place phase, uint32_t first,
                                arch::Lds lds) {
    const Tensor& result = plan.result;
    CKT_UNROLL
    for (int base = 0; base < kPositions; base += arch::kWaveSize) {
      const uint32_t own = smaller(base + lane_index(), kPositions - 1);
      const Place at = plan.positions[smaller(first + own, plan.positions.count - 1)];
      Place pixel{origin.image + at.image, origin.row + at.row, origin.column + at.column};
      if constexpr (!Config::is_forward) {
        pixel.row = pixel.row * plan.down.phases + phase.row;
        pixel.column = pixel.column * plan.across.phases + phase.column;
      }
      const bool exists = (first + own < plan.positions.count) & (pixel.image < result.images) &
                          (pixel.row < result.rows) & (pixel.column < result.columns);
      const int64_t offset = exists ? offset_of(result, pixel) : -1;
      arch::lds_store<8>(lds, places_of(plan) + own * 8, bit_cast<arch::Words<8>>(offset));
      arch::lds_store<4>(lds, places_of(plan) + kPositions * 8 + own * 4,
                         arch::Words<4>{pixel_address(plan.source, at)});
    }
  }

  CKT_DEVICE static Job job_of(const Params& plan, uint32_t job) {
    const uint32_t slice = plan.chunks.quotient(job);
    const int32_t group = slice * plan.groups_per_job;
    const int32_t output = (job - slice * plan.chunks.divisor) * kOutputs;
    return {group, smaller(plan.groups_per_job, plan.filter.groups - group), output,
            smaller(kOutputs, plan.filter.outputs - output)};
  }

  // In the place of an image, `body` gets the phase's index.
  template <class Body>
  CKT_DEVICE static void for_each_phase(const Params& plan, Body body) {
    if constexpr (Config::is_forward) return body(Place{});
    CKT_KEEP_ROLLED
    for (Place phase{}; phase.row < plan.down.phases; ++phase.image) {
      body(phase);
      if (++phase.column == plan.across.phases) phase = {phase.image, phase.row + 1, 0};
    }
  }

  // Registers are too few to hold it while the sums grow.
  CKT_DEVICE static void park_bias(const Params& plan, const Job& job, arch::Lds lds) {
    if (arch::wave_index() * arch::kWaveSize >= kOutputs) return;
    const int32_t output = arch::thread_index() % kOutputs;
    const auto bias = load_bias<Element, 1>(plan.finish, first_channel(plan, job) + output,
                                            job.groups * job.outputs - output);
    arch::lds_store<4>(lds, plan.bias_start + output * 4, bit_cast<arch::Words<4>>(bias));
  }

  // Also writes the table of offsets. A lane takes one piece of the depth at a time, for some of
  // the outputs.
  CKT_DEVICE static void load_weights(const Params& plan, const Job& job, arch::Lds lds) {
    const Filter& filter = plan.filter;
    const Window& window = plan.source;
    const uint32_t piece = lane_index() % kPiecesPerStep;
    for_each_phase(plan, [&](Place phase) {
      const PhaseTaps &down = plan.down.taps[phase.row], &across = plan.across.taps[phase.column];
      const uint32_t* steps = plan.first_steps + phase.image;
      CKT_KEEP_ROLLED
      for (uint32_t step = steps[0] + arch::wave_index(); step < steps[1]; step += kWaves) {
        const uint32_t depth = (step - steps[0]) * kPiecesPerStep + piece;
        const uint32_t tap = window.pieces_per_group.quotient(depth);
        const int32_t input = (depth - tap * window.pieces_per_group.divisor) * kPieceChannels;
        const int32_t row = tap / across.count, column = tap - row * across.count;
        const bool exists = row < down.count;
        const uint32_t offset = (down.offset + row * plan.down.spacing) * window.row_bytes +
                                window.column_offset(across.offset + column * plan.across.spacing,
                                                     Config::splits_columns) +
                                input * sizeof(Element);
        arch::lds_store<4>(lds, plan.offsets_start + (step * kPiecesPerStep + piece) * 4,
                           arch::Words<4>{exists ? offset : kNowhere});
        const Element* weights =
            static_cast<const Element*>(filter.data) + input * filter.input_stride +
            (down.first + row * down.filter_step) * filter.row_stride +
            (across.first + column * across.filter_step) * filter.column_stride;
        load_piece(plan, job, weights, exists ? filter.inputs - input : 0, step, lds);
      }
    });
  }

  CKT_DEVICE static void load_piece(const Params& plan, const Job& job, const Element* weights,
                                    int count, uint32_t step, arch::Lds lds) {
    constexpr int kTeams = arch::kWaveSize / kPiecesPerStep;
    constexpr int kTurns = kOutputs / kTeams, kBatch = smaller(kTurns, 4);
    const Filter& filter = plan.filter;
    const uint32_t piece = lane_index() % kPiecesPerStep, team = lane_index() / kPiecesPerStep;
    CKT_KEEP_ROLLED
    for (int turn = 0; turn < kTurns; turn += kBatch) {
      Array<Element, kPieceChannels> batch[kBatch];
      CKT_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const Output output = Kernel::output_at(plan, (turn + i) * kTeams + team);
        const bool exists = output.group < job.groups && output.index < job.outputs;
        batch[i] = math::load_elements<Element, kPieceChannels>(
            weights + (job.first_group + output.group) * filter.group_stride +
                (job.first_output + output.index) * filter.output_stride,
            filter.input_stride, exists ? count : 0, false);
      }
      CKT_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        Kernel::store_weights(lds, plan.weights_start + step * kStepBytes,
                              (turn + i) * kTeams + team, piece,
                              bit_cast<arch::Words<kPieceBytes>>(batch[i]));
      }
    }
  }
};

}  // namespace ckt::narrow
