#pragma once

namespace ckt {

// The CUDA driver's opaque description of a tiled tensor, for Hopper's copy engine.
struct alignas(64) TensorMap {
  unsigned char bytes[128];
};

}  // namespace ckt
