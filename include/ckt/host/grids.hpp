#pragma once

#include <cstdint>

#include "ckt/core/basics.hpp"

namespace ckt {

// HIP counts a grid's threads in 32 bits, and a block has up to 1024.
inline constexpr int64_t kMaxBlocksPerGrid = int64_t{1} << 21;

// Calls launch(first block, blocks) for each of the grids that `blocks` blocks need.
template <class LaunchGrid>
void for_each_grid(int64_t blocks, LaunchGrid launch) {
  for (int64_t first = 0; first < blocks; first += kMaxBlocksPerGrid) {
    launch(first, static_cast<uint32_t>(smaller(blocks - first, kMaxBlocksPerGrid)));
  }
}

}  // namespace ckt
