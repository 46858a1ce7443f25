// Brings K and V to LDS, a tile at a time. Each 128 keys take eight steps: four tiles of K, each a
// quarter of the head, and then four of V, each a quarter of the keys.
#pragma once

#include "../tiles/block_tile.hpp"
#include "../tiles/lds_tile.hpp"

namespace tutorial {

inline constexpr int kMaxHeadSize = 128;  // Of Q and K. Q must fit in registers.
inline constexpr int kTileKeys = 128;
inline constexpr int kTileOutputs = 128;  // Rows of V, which is stored transposed.
inline constexpr int kStepDepth = 32;
inline constexpr int kStepsOfK = kMaxHeadSize / kStepDepth;
inline constexpr int kStepsOfV = kTileKeys / kStepDepth;

template <bool kPipelined, int kThreads, int kSide>
class TileStream {
  static_assert(kTileKeys == kTileOutputs, "the tiles of K and V have one shape");
  static constexpr int kSteps = kStepsOfK + kStepsOfV;

 public:
  using Lds = LdsTile<LdsLayout::swizzled, kTileKeys, kStepDepth, kSide>;
  using Tile = BlockTile<kTileKeys, kStepDepth, kThreads>;
  static constexpr int kLdsBytes = (kPipelined ? 2 : 1) * Lds::kBytes;

  CKT_DEVICE TileStream(MatrixView<Half> k, MatrixView<Half> v, int first_output, arch::Lds lds)
      : k_(k), v_(v), first_output_(first_output), lds_(lds) {
    if constexpr (kPipelined) {
      load(0, 0);
      tile_.write_to(stage(0));
      load(0, 1);
      arch::block_barrier();
    }
  }

  // Calls multiply(tile) with this step's tile in LDS.
  template <class Multiply>
  CKT_DEVICE void step(int first_key, int index, Multiply multiply) {
    if constexpr (kPipelined) {
      // This tile is in LDS already. Under its products the next one goes to the other stage, and
      // the one after that sets out. So V is on its way during the softmax, and K during P x V.
      tile_.write_to(stage(index + 1));
      load(first_key + (index + 2) / kSteps * kTileKeys, (index + 2) % kSteps);
      multiply(stage(index));
    } else {
      load(first_key, index);
      tile_.write_to(stage(0));
      arch::block_barrier();
      multiply(stage(0));
    }
    arch::block_barrier();
  }

 private:
  CKT_DEVICE Lds stage(uint32_t index) const { return {lds_, index % 2 * Lds::kBytes}; }

  CKT_DEVICE void load(int first_key, int index) {
    // Lanes of narrow waves have no registers to spare for addresses that the compiler would hoist.
    int thread = arch::thread_index();
    if (arch::kWaveSize == 32) thread = arch::unrecognised(thread) & (kThreads - 1);
    if (index < kStepsOfK) {
      tile_.load(k_, first_key, index * kStepDepth, thread);
    } else {
      tile_.load(v_, first_output_, first_key + (index - kStepsOfK) * kStepDepth, thread);
    }
  }

  MatrixView<Half> k_, v_;
  int first_output_;
  arch::Lds lds_;
  Tile tile_;
};

}  // namespace tutorial
