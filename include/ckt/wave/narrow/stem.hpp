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

  CKT_DEVICE static void run_positions(const Params& plan, const Job& job, Place phase,
                                       arch::Lds lds) {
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
    multiply(plan, phase, sums, lds);
    store(arch::afresh(plan), job, sums, lds);
  }

 private:
  CKT_DEVICE static int first_output() { return Unit::a_row(lane_index(), 0) * kRun; }

  CKT_DEVICE static void multiply(const Params& plan, Place phase, Column (&sums)[kColumnFragments],
                                  arch::Lds lds) {
    uint32_t pixels[kColumnFragments][Unit::kRowsB];
    CKT_UNROLL
    for (int n = 0; n < kColumnFragments; ++n) {
      CKT_UNROLL
      for (int i = 0; i < Unit::kRowsB; ++i) {
        pixels[n][i] = Base::address_of(plan, n * kFragment + Unit::b_row(lane_index(), i), lds);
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
            b[n][i] = Base::load_operand(lds, [&](int p) {
              return smaller(pixels[n][i] + offsets[p], Base::zeros_of(plan));
            });
          }
          Unit::multiply(a, b[n], sums[n][m]);
        }
      }
    });
  }

  // A lane stores one of its positions in each turn.
  static constexpr int kTurnsPerFragment = Unit::kValues / Unit::kRowsA;
  static constexpr int kTurns = kColumnFragments * kTurnsPerFragment;

  CKT_DEVICE static int value_of(int turn, int row) {
    const int own = turn % kTurnsPerFragment;
    return Unit::kRowsA == 1 ? own : own / 2 * 4 + row * 2 + own % 2;
  }

  CKT_DEVICE static uint32_t position_of(int turn) {
    return turn / kTurnsPerFragment * kFragment + Unit::column(lane_index(), value_of(turn, 0));
  }

  CKT_DEVICE static Array<float, kRun> run_of(const Column (&sums)[kColumnFragments], int turn) {
    Array<float, kRun> values;
    CKT_UNROLL
    for (int i = 0; i < kRun; ++i) {
      values[i] =
          sums[turn / kTurnsPerFragment][i / Unit::kRowsA][value_of(turn, i % Unit::kRowsA)];
    }
    return values;
  }

  CKT_DEVICE static void rectify(Column (&sums)[kColumnFragments]) {
    arch::keep_branch();
    CKT_UNROLL
    for (Column& column : sums) {
      CKT_UNROLL
      for (int i = 0; i < kOutputFragments * Unit::kValues; ++i) {
        const float sum = column[i / Unit::kValues][i % Unit::kValues];
        column[i / Unit::kValues][i % Unit::kValues] = sum < 0.0f ? 0.0f : sum;
      }
    }
  }

  CKT_DEVICE static void store(const Params& plan, const Job& job, Column (&sums)[kColumnFragments],
                               arch::Lds lds) {
    const int count = job.outputs - first_output();
    Element* channel =
        static_cast<Element*>(plan.result.data) +
        (Base::first_channel(plan, job) + first_output()) * plan.result.channel_stride;
    const Activation activation = plan.finish.activation;
    if (plan.result.has_vectors &&
        (activation == Activation::none || activation == Activation::relu)) {
      if (activation == Activation::relu) rectify(sums);
      CKT_UNROLL
      for (int turn = 0; turn < kTurns; ++turn) {
        const int64_t offset = Base::offset_in_result(plan, position_of(turn), lds);
        auto words = bit_cast<arch::Words<2 * kRun>>(rounded<Element>(run_of(sums, turn)));
        if ((offset >= 0) & (count > 0)) {
          arch::global_store(reinterpret_cast<decltype(words)*>(channel + offset), words);
        }
      }
      return;
    }
    // Rolled, so that the activations have one copy. Branches pick each turn's registers.
    CKT_KEEP_ROLLED
    for (int turn = 0; turn < kTurns; ++turn) {
      Array<float, kRun> values;
      with_constant<0, kTurns>(turn, [&](int known) { values = run_of(sums, known); });
      Base::store_run(plan, position_of(turn), channel, count, values, lds);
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
