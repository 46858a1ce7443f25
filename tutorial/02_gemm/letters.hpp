// Nine GEMMs. Each inherits the one before it, and states only what it changes.
#pragma once

#include "../tiles/lds_tile.hpp"

namespace tutorial {

// The baseline.
struct KernelN {
  // A block makes tile_m x tile_n of C, taking tile_k of the depth in each step.
  static constexpr int tile_m = 256, tile_n = 128, tile_k = 32;
  // Its waves stand in this many columns.
  static constexpr int wave_n = 1;
  // A wave multiplies warp_tile x warp_tile fragments, warp_tile_k deep.
  static constexpr int warp_tile = 32, warp_tile_k = 8;
  static constexpr LdsLayout layout = LdsLayout::plain;
  static constexpr bool prefetches = false, schedules = false, is_cache_aware = false;
};

// Pads the rows in LDS against bank conflicts. One 16-byte read feeds two instructions.
struct KernelA : KernelN {
  static constexpr LdsLayout layout = LdsLayout::padded;
  static constexpr int warp_tile_k = 16;
};

// The smaller instruction, 16 x 16 x 16. A lane's part of it is 8 bytes again.
struct KernelB : KernelA {
  static constexpr int warp_tile = 16;
};

// Two of those at a time, so that reads are 16 bytes again.
struct KernelC : KernelB {
  static constexpr int warp_tile_k = 32;
};

// An XOR swizzle in place of the padding.
struct KernelD : KernelC {
  static constexpr LdsLayout layout = LdsLayout::swizzled;
};

// A tile of half the height and twice the depth: twice the blocks, each with half the sums.
struct KernelE : KernelD {
  static constexpr int tile_m = 128, tile_k = 64, wave_n = 2;
};

// Loads the next step's tiles while this step's are multiplied.
struct KernelF : KernelE {
  static constexpr bool prefetches = true;
};

// Tells the compiler how to spread the memory instructions among the matrix instructions.
struct KernelG : KernelF {
  static constexpr bool schedules = true;
};

// Gives each die's blocks tiles that share rows of A and B.
struct KernelH : KernelG {
  static constexpr bool is_cache_aware = true;
};

}  // namespace tutorial
