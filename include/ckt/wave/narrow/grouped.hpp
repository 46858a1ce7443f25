// Narrow groups, forward and backward data. Positions are the matrix unit's rows, and eight of a
// group's outputs half its columns, which on NVIDIA is one instruction.
#pragma once

#include "ckt/wave/narrow/pieces.hpp"

namespace ckt::narrow {

template <class Config>
struct Grouped : ByPieces<Config, Grouped<Config>, kGroupedOutputs> {
  using Base = ByPieces<Config, Grouped, kGroupedOutputs>;
  using typename Base::Element, typename Base::Operand, typename Base::Params, typename Base::Unit;

  static constexpr int kWidth = kGroupedOutputs / kOutputFragments;
  static constexpr int kRowFragments = Config::positions_per_wave / kFragment;
  // The result leaves in runs of a vector. A row of sums has a spare one, for unused columns.
  static constexpr int kRun = kVectorBytes / sizeof(Element);
  static constexpr int kRuns = kGroupedOutputs / kRun;
  // On CDNA neighbouring lanes park vectors in neighbouring rows, which an odd number of vectors
  // between them spreads over the banks.
  static constexpr bool kParksVectors = arch::kWaveSize == 64;
  static constexpr int kSumPitch = kGroupedSumPitch - kParksVectors * kVectorBytes;

  using Row = arch::Vector<float, Unit::kValues>[kOutputFragments];

  // A group has 1, 2 or 4 fragments.
  CKT_DEVICE static Output output_at(const Params& plan, int32_t index) {
    const int32_t shift = plan.fragments_per_group / 2;
    return {index / kWidth >> shift, index & ((kWidth << shift) - 1)};
  }

  CKT_DEVICE static void store_weights(arch::Lds lds, uint32_t step, uint32_t index, uint32_t piece,
                                       arch::Words<kPieceBytes> weights) {
    arch::lds_store<kPieceBytes>(lds, step + weight_place(index / kWidth, index % kWidth, piece),
                                 weights);
  }

  CKT_DEVICE static void run_positions(const Params& plan, const Job& job, Place phase,
                                       arch::Lds lds) {
    Row sums[kRowFragments] = {};
    multiply(plan, job, phase, sums, lds);
    store(arch::afresh(plan), job, sums, lds);
  }

 private:
  // Neighbouring lanes read neighbouring pieces.
  CKT_DEVICE static uint32_t weight_place(uint32_t fragment, uint32_t column, uint32_t piece) {
    return (fragment * kWidth * kPiecesPerStep +
            (Unit::kRowsB > 1 ? column * kPiecesPerStep + piece : piece * kWidth + column)) *
           kPieceBytes;
  }

  CKT_DEVICE static void multiply(const Params& plan, const Job& job, Place phase,
                                  Row (&sums)[kRowFragments], arch::Lds lds) {
    const int lane = lane_index();
    uint32_t pixels[kRowFragments][Unit::kRowsA];
    CKT_UNROLL
    for (int m = 0; m < kRowFragments; ++m) {
      CKT_UNROLL
      for (int i = 0; i < Unit::kRowsA; ++i) {
        pixels[m][i] = Base::address_of(plan, m * kFragment + Unit::a_row(lane, i), lds);
      }
    }
    const uint32_t group_bytes = plan.source.pieces_per_group.divisor * kPieceBytes;
    const uint32_t first_piece = Unit::k_group(lane) * Base::kPieces;
    Base::for_each_step(plan, phase, lds, [&](uint32_t weights, auto offsets) {
      CKT_UNROLL
      for (int n = 0; n < kOutputFragments; ++n) {
        Operand b[Unit::kRowsB];
        b[0] = Base::load_operand(lds, [&](int p) {
          return weights + weight_place(n, Unit::b_row(lane, 0) % kWidth, first_piece + p);
        });
        b[Unit::kRowsB - 1] = b[0];
        const uint32_t group = smaller(output_at(plan, n * kWidth).group, job.groups - 1);
        CKT_UNROLL
        for (int m = 0; m < kRowFragments; ++m) {
          Operand a[Unit::kRowsA];
          CKT_UNROLL
          for (int i = 0; i < Unit::kRowsA; ++i) {
            a[i] = Base::load_operand(lds, [&](int p) {
              return smaller(pixels[m][i] + (offsets[p] + group * group_bytes),
                             Base::zeros_of(plan));
            });
          }
          Unit::multiply(a, b, sums[m][n]);
        }
      }
    });
  }

  // Lays one row of fragments out by (position, channel of the result).
  template <int kCount>
  CKT_DEVICE static void park(const Params& plan, const Job& job, uint32_t start, const Row& sums,
                              arch::Lds lds) {
    const int lane = lane_index();
    CKT_UNROLL
    for (int n = 0; n < kOutputFragments; ++n) {
      const Output first = output_at(plan, n * kWidth);
      CKT_UNROLL
      for (int e = 0; e < Unit::kValues; e += kCount) {
        if (Unit::column(0, e) >= kWidth) continue;
        const int32_t output = first.index + Unit::column(lane, e);
        const bool exists = Unit::column(lane, e) < kWidth && output < job.outputs;
        const uint32_t column = exists ? first.group * job.outputs + output : kGroupedOutputs;
        Array<float, kCount> values;
        CKT_UNROLL
        for (int i = 0; i < kCount; ++i) values[i] = sums[n][e + i];
        arch::lds_store<4 * kCount>(
            lds, start + Unit::a_row(lane, Unit::held_row(e)) * kSumPitch + column * 4,
            bit_cast<arch::Words<4 * kCount>>(values));
      }
    }
  }

  // CDNA4 serves teams 0, 3, 5 and 6 at once. Two neighbouring rows and the two that are eight
  // further on fill its banks.
  CKT_DEVICE static int first_row(int team) {
    if constexpr (!kParksVectors) return team;
    return team % 2 + (team ^ team >> 1 ^ team >> 2) % 2 * 2 + team / 8 * 4 + (team & 4) * 2;
  }

  // Through the wave's own part of LDS, so that stores are wide and the activations have one copy.
  CKT_DEVICE static void store(const Params& plan, const Job& job, const Row (&sums)[kRowFragments],
                               arch::Lds lds) {
    constexpr int kParked = smaller(Unit::kRun, kParksVectors ? 4 : 2);
    const uint32_t start = plan.sums_start + arch::wave_index() * kFragment * kGroupedSumPitch;
    const int lane = lane_index(), output = lane % kRuns * kRun;
    Array<float, kRun> bias = {};
    if constexpr (Config::is_forward) bias = load_floats<kRun>(lds, plan.bias_start + output * 4);
    Element* channel = static_cast<Element*>(plan.result.data) +
                       (Base::first_channel(plan, job) + output) * plan.result.channel_stride;
    CKT_KEEP_ROLLED
    for (int m = 0; m < kRowFragments; ++m) {
      CKT_UNROLL
      for (int each = 0; each < kRowFragments; ++each) {
        if (each != m) continue;
        arch::keep_branch();
        if (job.outputs % kParked == 0) {
          park<kParked>(plan, job, start, sums[each], lds);
        } else {
          park<1>(plan, job, start, sums[each], lds);
        }
      }
      arch::wave_barrier();
      CKT_KEEP_ROLLED
      for (int row = first_row(lane / kRuns); row < kFragment; row += arch::kWaveSize / kRuns) {
        auto values = load_floats<kRun>(lds, start + row * kSumPitch + output * 4);
        CKT_UNROLL
        for (int i = 0; i < kRun * Config::is_forward; ++i) values[i] += bias[i];
        Base::store_run(plan, m * kFragment + row, channel, job.groups * job.outputs - output,
                        values, lds);
      }
      arch::wave_barrier();
    }
  }
};

}  // namespace ckt::narrow
