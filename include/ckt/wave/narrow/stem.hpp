// A stem, forward. Outputs are the matrix unit's rows, dealt so that a lane's are neighbours: its
// sums then go straight to memory.
#pragma once

#include "ckt/wave/narrow/pieces.hpp"
#include "ckt/wave/narrow/weight_rows.hpp"

namespace ckt::narrow {

template <class Config>
struct Stem : ByPieces<Config, Stem<Config>, kStemOutputs> {
  using Base = ByPieces<Config, Stem, kStemOutputs>;
  using typename Base::Element, typename Base::Operand, typename Base::Params, typename Base::Unit;
  using Weights = WeightRows<Unit, kFragment>;

  static constexpr int kColumnFragments = Config::positions_per_wave / kFragment;
  static constexpr int kRun = kOutputFragments * Unit::kRowsA;

  using Column = arch::Vector<float, Unit::kValues>[kOutputFragments];

  // `index` is (fragment, row).
  CKT_DEVICE static Output output_at(const Params&, int32_t index) {
    const int32_t row = index % kFragment;
    return {0, row % Weights::kLaneRows * kRun + index / kFragment * Unit::kRowsA +
                   row / Weights::kLaneRows};
  }

  CKT_DEVICE static void store_weights(arch::Lds lds, uint32_t step, uint32_t index, uint32_t piece,
                                       arch::Words<kPieceBytes> weights) {
    Weights::template store<2>(lds, step + index / kFragment * Weights::kBytes, index % kFragment,
                               2 * piece, weights);
  }

  CKT_DEVICE static void run_positions(const Params& plan, const Job& job, Place origin,
                                       Place phase, uint32_t first, arch::Lds lds) {
    const auto bias = load_floats<kRun>(lds, plan.bias_start + first_output() * 4);
    Column sums[kColumnFragments];
    CKT_UNROLL
    for (Column& column : sums) {
      CKT_UNROLL
      for (int i = 0; i < kOutputFragments * Unit::kValues; ++i) {
        const int m = i / Unit::kValues, e = i % Unit::kValues;
        column[m][e] = bias[m * Unit::kRowsA + Unit::held_row(e)];
      }
    }
    multiply(plan, phase, first, sums, lds);
    store(arch::afresh(plan), job, origin, first, sums);
  }

 private:
  CKT_DEVICE static int first_output() { return Unit::a_row(lane_index(), 0) * kRun; }

  CKT_DEVICE static void multiply(const Params& plan, Place phase, uint32_t first,
                                  Column (&sums)[kColumnFragments], arch::Lds lds) {
    uint32_t pixels[kColumnFragments][Unit::kRowsB];
    CKT_UNROLL
    for (int n = 0; n < kColumnFragments; ++n) {
      CKT_UNROLL
      for (int i = 0; i < Unit::kRowsB; ++i) {
        pixels[n][i] = Base::address_of(plan, first + n * kFragment + Unit::b_row(lane_index(), i));
      }
    }
    Base::for_each_step(plan, phase, lds, [&](uint32_t weights, auto offsets) {
      Operand b[kColumnFragments][Unit::kRowsB];
      CKT_UNROLL
      for (int m = 0; m < kOutputFragments; ++m) {
        Operand a[Unit::kRowsA];
        Weights::load(a, lds, weights + m * Weights::kBytes);
        CKT_UNROLL
        for (int n = 0; n < kColumnFragments; ++n) {
          CKT_UNROLL
          for (int i = 0; i < Unit::kRowsB * (m == 0); ++i) {
            b[n][i] = Base::load_operand(
                lds, [&](int p) { return smaller(pixels[n][i] + offsets[p], plan.zeros_start); });
          }
          Unit::multiply(a, b[n], sums[n][m]);
        }
      }
    });
  }

  // Rolled, so that the activations have one copy. Branches pick each turn's registers.
  CKT_DEVICE static void store(const Params& plan, const Job& job, Place origin, uint32_t first,
                               const Column (&sums)[kColumnFragments]) {
    constexpr int kPositions = Unit::kValues / Unit::kRowsA;  // Of a lane, in a fragment.
    // The value of a lane's position and row.
    const auto value = [](int position, int row) {
      return Unit::kRowsA == 1 ? position : position / 2 * 4 + row * 2 + position % 2;
    };
    const int lane = lane_index(), output = first_output();
    Element* channel = static_cast<Element*>(plan.result.data) +
                       (Base::first_channel(plan, job) + output) * plan.result.channel_stride;
    CKT_KEEP_ROLLED
    for (int turn = 0; turn < kColumnFragments * kPositions; ++turn) {
      Array<float, kRun> values;
      with_constant<0, kColumnFragments * kPositions>(turn, [&](int known) {
        CKT_UNROLL
        for (int i = 0; i < kRun; ++i) {
          const int e = value(known % kPositions, i % Unit::kRowsA);
          values[i] = sums[known / kPositions][i / Unit::kRowsA][e];
        }
      });
      const uint32_t position =
          first + turn / kPositions * kFragment + Unit::column(lane, value(turn % kPositions, 0));
      Base::store_run(plan, origin, {}, position, channel, job.outputs - output, values);
    }
  }

  template <int kFirst, int kCount, class Body>
  CKT_DEVICE static void with_constant(int index, Body body) {
    if constexpr (kCount == 1) {
      arch::keep_branch();
      body(kFirst);
      arch::keep_branch();
    } else if (index < kFirst + kCount / 2) {
      with_constant<kFirst, kCount / 2>(index, body);
    } else {
      with_constant<kFirst + kCount / 2, kCount - kCount / 2>(index, body);
    }
  }
};

}  // namespace ckt::narrow
