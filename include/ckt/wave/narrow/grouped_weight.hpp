// Backward weight of narrow groups and stems, on the matrix unit. Its depth is positions, which lie
// apart in LDS, so a lane reads a run of channels from each of its pixels and transposes them in
// registers: each channel of the run then belongs to a fragment of its own.
#pragma once

#include "ckt/wave/narrow/fetch_ahead.hpp"
#include "ckt/wave/narrow/results.hpp"

namespace ckt::narrow {

template <class Config>
struct GroupedWeight {
  using Params = GroupedWeightPlan;
  using Element = typename Config::Element;
  using Loader = WindowLoader<Config>;
  using Unit = arch::MatrixUnit<Element, Element, kFragment, kFragment>;
  using Operand = arch::Words<Unit::kBytes>;

  // A panel is kBands times kFragment runs of x, and a chunk kFragment runs of dy.
  static constexpr int kInputRun = Config::input_run, kOutputRun = Config::output_run;
  static constexpr int kBands = Config::bands;
  static constexpr int kOutputs = kFragment * kOutputRun;
  static constexpr int kPixels = Unit::kBytes / sizeof(Element);  // Of a lane, in a step.
  static constexpr int kLaneGroups = kFragment / kPixels;

  using Sums = arch::Vector<float, Unit::kValues>[kBands][kInputRun][kOutputRun];

  // Groups and outputs are the job's; the rest is the wave's.
  struct Task {
    int32_t first_group, groups, first_output, outputs;
    int32_t group, first_run, share;
    bool exists;
  };

  struct Run {
    int32_t tap, input;
  };

  CKT_DEVICE static void run(const Params& plan, arch::Lds lds) {
    if (plan.partials.is_adding_up) return add_up<Config>(plan.partials, plan.filter, lds);
    const Filter& filter = plan.filter;
    const Worker worker = Worker::of(plan.tiling);
    const Task task = task_of(plan, worker.job);
    const Slice inputs{task.first_group * filter.inputs, task.groups, filter.inputs};
    const Slice outputs{task.first_group * filter.outputs + task.first_output, task.groups,
                        task.outputs};
    write_zeros(lds, plan.zeros_start);
    Sums sums = {};
    if constexpr (Config::fetches_ahead) {
      for_each_tile<Config>(
          plan.tiling, worker, {{plan.x, inputs}, {plan.dy, outputs}}, lds,
          [&](Place origin) { write_offsets(arch::afresh(plan), origin, lds); },
          [&](Place) {
            if (task.exists) sum_tile(arch::afresh(plan), task, sums, lds);
          });
    } else {
      CKT_KEEP_ROLLED
      for (uint32_t tile = worker.index; tile < plan.tiling.tiles.count;
           tile += plan.tiling.workers) {
        const Place origin = plan.tiling.origin(tile);
        CKT_KEEP_ROLLED
        for (int i = 0; i < 2; ++i) {
          Loader::start(i ? plan.x : plan.dy, origin, i ? inputs : outputs, lds);
        }
        write_offsets(plan, origin, lds);
        Loader::wait();
        if (task.exists) sum_tile(plan, task, sums, lds);
        arch::block_barrier();
      }
    }
    if (task.exists) store(plan, task, worker.index * plan.shares + task.share, sums);
  }

 private:
  CKT_DEVICE static uint32_t runs_of(const Params& plan) {
    return plan.filter.rows * plan.filter.columns.divisor * plan.runs_per_tap.divisor;
  }

  CKT_DEVICE static Run run_at(const Params& plan, uint32_t index) {
    const int32_t tap = plan.runs_per_tap.quotient(index);
    return {tap, static_cast<int32_t>(index - tap * plan.runs_per_tap.divisor) * kInputRun};
  }

  CKT_DEVICE static Task task_of(const Params& plan, uint32_t job) {
    const uint32_t rest = plan.panel_sets.quotient(job), slice = plan.chunks.quotient(rest);
    const uint32_t wave = arch::wave_index(), team = wave / plan.panels_per_job;
    const uint32_t panel =
        (job - rest * plan.panel_sets.divisor - team) * plan.panels_per_job + wave;
    Task task;
    task.first_group = slice * plan.groups_per_job;
    task.groups = smaller(plan.groups_per_job, plan.filter.groups - task.first_group);
    task.first_output = (rest - slice * plan.chunks.divisor) * kOutputs;
    task.outputs = smaller(kOutputs, plan.filter.outputs - task.first_output);
    task.share = team / plan.groups_per_job;
    task.group = team - task.share * plan.groups_per_job;
    task.first_run = panel * kBands * kFragment;
    task.exists = task.share < plan.shares && task.group < task.groups &&
                  uint32_t(task.first_run) < runs_of(plan);
    return task;
  }

  // Where each position's pixel of x is. One beyond dy gets zeros, as dy's own zero there might
  // meet an infinity. Lane groups take a step's positions in turns, which spreads them over banks.
  CKT_DEVICE static void write_offsets(const Params& plan, Place origin, arch::Lds lds) {
    const Box& positions = plan.dy.pixels;
    const Tensor& dy = plan.dy.tensor;
    CKT_KEEP_ROLLED
    for (uint32_t first = arch::wave_index() * arch::kWaveSize; first < positions.count;
         first += Config::threads) {
      const uint32_t entry = first + lane_index();
      const uint32_t position = entry / kFragment * kFragment + entry % kPixels * kLaneGroups +
                                entry % kFragment / kPixels;
      const Place at = positions[position];
      const bool exists = (position < positions.count) & (origin.image + at.image < dy.images) &
                          (origin.row + at.row < dy.rows) &
                          (origin.column + at.column < dy.columns);
      arch::lds_store<4>(lds, plan.offsets_start + entry * 4,
                         arch::Words<4>{exists ? plan.x.address(at) : kNowhere});
    }
  }

  // Sets row `row` of each channel's fragment. A run of one is the half of a word that `is_upper`
  // names.
  template <int kRun, int kRows, class AddressOf>
  CKT_DEVICE static void transpose(Operand (&fragments)[kRun][kRows], int row, bool is_upper,
                                   arch::Lds lds, AddressOf address_of) {
    constexpr int kBytes = larger(4, 2 * kRun);
    CKT_UNROLL
    for (int pair = 0; pair < kPixels / 2; ++pair) {
      const auto first = arch::lds_load<kBytes>(lds, address_of(2 * pair));
      const auto second = arch::lds_load<kBytes>(lds, address_of(2 * pair + 1));
      CKT_UNROLL
      for (int c = 0; c < kRun; ++c) {
        fragments[c][row][pair] =
            arch::pair_halves(first[c / 2], second[c / 2], kRun == 1 ? is_upper : c % 2);
      }
    }
  }

  CKT_DEVICE static void sum_tile(const Params& plan, const Task& task, Sums& sums, arch::Lds lds) {
    const int lane = lane_index();
    const uint32_t runs = runs_of(plan);
    uint32_t taps[kBands][Unit::kRowsA];
    CKT_UNROLL
    for (int band = 0; band < kBands; ++band) {
      CKT_UNROLL
      for (int i = 0; i < Unit::kRowsA; ++i) {
        const uint32_t index = task.first_run + band * kFragment + Unit::a_row(lane, i);
        const Run run = run_at(plan, smaller(index, runs - 1));
        const uint32_t row = plan.filter.columns.quotient(run.tap);
        const uint32_t column = run.tap - row * plan.filter.columns.divisor;
        taps[band][i] = row * plan.row_spacing * plan.x.row_bytes +
                        column * plan.column_spacing * plan.x.pixel_bytes +
                        task.group * plan.x.pieces_per_group.divisor * kPieceBytes +
                        run.input * sizeof(Element);
      }
    }
    uint32_t outputs[Unit::kRowsB];
    CKT_UNROLL
    for (int i = 0; i < Unit::kRowsB; ++i) {
      const uint32_t output = smaller(Unit::b_row(lane, i) * kOutputRun, task.outputs - 1);
      outputs[i] = plan.dy.start + Unit::k_group(lane) * plan.dy.pixel_bytes +
                   task.group * plan.dy.pieces_per_group.divisor * kPieceBytes +
                   (output & -larger(kOutputRun, 2)) * sizeof(Element);
    }
    CKT_KEEP_ROLLED
    for (uint32_t first = task.share * kFragment; first < plan.dy.pixels.count;
         first += plan.shares * kFragment) {
      arch::Words<16> pixels[kPixels / 4];
      CKT_UNROLL
      for (int i = 0; i < kPixels / 4; ++i) {
        pixels[i] = arch::lds_load<16>(
            lds, plan.offsets_start + (first + Unit::k_group(lane) * kPixels + 4 * i) * 4);
      }
      Operand b[kOutputRun][Unit::kRowsB];
      CKT_UNROLL
      for (int i = 0; i < Unit::kRowsB; ++i) {
        transpose(b, i, Unit::b_row(lane, i) % 2, lds, [&](int pixel) {
          return outputs[i] + (first + pixel * kLaneGroups) * plan.dy.pixel_bytes;
        });
      }
      CKT_UNROLL
      for (int band = 0; band < kBands; ++band) {
        if (band > 0 && uint32_t(task.first_run + band * kFragment) >= runs) break;
        Operand a[kInputRun][Unit::kRowsA];
        CKT_UNROLL
        for (int i = 0; i < Unit::kRowsA; ++i) {
          transpose(a, i, false, lds, [&](int pixel) {
            return smaller(pixels[pixel / 4][pixel % 4] + taps[band][i], plan.zeros_start);
          });
        }
        CKT_UNROLL
        for (int c = 0; c < kInputRun; ++c) {
          // Stems mostly lack a fourth channel.
          if (c == 3 && plan.filter.inputs <= c) break;
          CKT_UNROLL
          for (int k = 0; k < kOutputRun; ++k) Unit::multiply(a[c], b[k], sums[band][c][k]);
        }
      }
    }
  }

  CKT_DEVICE static void store(const Params& plan, const Task& task, uint32_t slot,
                               const Sums& sums) {
    const Partials& partials = plan.partials;
    const int lane = lane_index();
    const uint32_t pitch = partials.padded_outputs.divisor;
    const uint32_t input_pitch = pitch * plan.filter.groups;
    float* first = partials.data + (slot * partials.slot_size +
                                    (task.first_group + task.group) * pitch + task.first_output);
    CKT_UNROLL
    for (int row = 0; row < kBands * Unit::kRowsA; ++row) {
      const int band = row / Unit::kRowsA, i = row % Unit::kRowsA;
      const uint32_t index = task.first_run + band * kFragment + Unit::a_row(lane, i);
      const Run run = run_at(plan, index);
      CKT_UNROLL
      for (int c = 0; c < kInputRun; ++c) {
        if (index >= runs_of(plan) || run.input + c >= plan.filter.inputs) break;
        float* line = first + (run.tap * plan.filter.inputs + run.input + c) * input_pitch;
        CKT_UNROLL
        for (int e = 0; e < Unit::kValues; ++e) {
          const int32_t output = Unit::column(lane, e) * kOutputRun;
          if (Unit::held_row(e) != i || output >= task.outputs) continue;
          Array<float, kOutputRun> values;
          CKT_UNROLL
          for (int k = 0; k < kOutputRun; ++k) values[k] = sums[band][c][k][e];
          math::store_elements(line + output, 1, kOutputRun, true, values);
        }
      }
    }
  }
};

}  // namespace ckt::narrow
