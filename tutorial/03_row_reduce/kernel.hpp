// The two numbers that a softmax needs of each row: its maximum, and the sum of exp(x - maximum).
//
// A block takes one row, and reduces it within each lane, then each wave, and then the block. It
// reads the row once, because a sum made under an old maximum can be scaled to a new one.
#pragma once

#include "../tiles/block_tile.hpp"
#include "ckt/math/softmax.hpp"

namespace tutorial {

struct RowReduce {
  using State = math::SoftmaxState;  // A maximum and a sum.
  static constexpr int kThreads = 256, kColumns = kThreads * kVector;
  static constexpr BlockShape kShape = {kThreads, kThreads * sizeof(State), 1, kColumns};
  using Tile = BlockTile<1, kColumns, kThreads>;

  struct Params {
    MatrixView<Half> x;
    float* maxima;
    float* sums;
  };

  CKT_DEVICE static void run(const Params& params, arch::Lds lds) {
    const int row = arch::block_index();
    const State state = across_block(across_wave(within_lane(params.x, row)), lds);
    if (arch::thread_index() == 0) {
      arch::global_store(params.maxima + row, state.maximum);
      arch::global_store(params.sums + row, state.sum);
    }
  }

  // The state of two parts of a row, taken together.
  CKT_DEVICE static State merge(State state, State other) {
    state.raise_to(other.maximum);  // Scales state.sum by exp(old maximum - new maximum).
    state.sum += other.sum * state.weight_of(other.maximum);
    return state;
  }

  CKT_DEVICE static State within_lane(const MatrixView<Half>& x, int row) {
    State state;
    for (int first = 0; first < x.columns; first += kColumns) {
      Tile tile;
      tile.load(x, row, first);
      const auto values = bit_cast<Array<Half, kVector>>(tile.vectors[0]);
      CKT_UNROLL
      for (int e = 0; e < kVector; ++e) {
        // The zeros past the row's end would count, as exp(0) is not nothing.
        if (first + Tile::column(arch::thread_index()) + e < x.columns) {
          state = merge(state, {.maximum = arch::to_float(values[e]), .sum = 1});
        }
      }
    }
    return state;
  }

  // Lanes trade with the lane 1 away, then 2, 4 and so on. In the end each has the wave's state.
  template <int kMask = 1>
  CKT_DEVICE static State across_wave(State state) {
    if constexpr (kMask == arch::kWaveSize) {
      return state;
    } else {
      const auto partners = [](float own) {
        return bit_cast<float>(arch::lane_xor<kMask>(bit_cast<uint32_t>(own)));
      };
      return across_wave<kMask * 2>(merge(state, {partners(state.maximum), partners(state.sum)}));
    }
  }

  // Waves can meet only in LDS.
  CKT_DEVICE static State across_block(State state, arch::Lds lds) {
    arch::lds_store<8>(lds, arch::thread_index() * 8, bit_cast<arch::Words<8>>(state));
    arch::block_barrier();
    State whole;
    CKT_UNROLL
    for (int thread = 0; thread < kThreads; thread += arch::kWaveSize) {
      const auto words = arch::lds_load<8>(lds, thread * 8);
      whole =
          merge(whole, {bit_cast<float>(uint32_t{words[0]}), bit_cast<float>(uint32_t{words[1]})});
    }
    return whole;
  }
};

}  // namespace tutorial
