// What the planners of GEMM and of convolution both read in a kernel's row.
#pragma once

#include "ckt/core/numbers.hpp"
#include "ckt/host/machine.hpp"

namespace ckt::tiled {

enum class Style {
  cpu,
  direct,  // wave/narrow/, which is no GEMM
  gather,  // wave/, with element loads: takes every layout in place
  vector,  // wave/, with 128-bit buffer loads
  tma,     // hopper/
};

struct Tiling {
  explicit Tiling(const Kernel& kernel);

  // In units of a cluster's tiles.
  int64_t tile_rows(int64_t m) const { return ceil_div(m, tile_m * cluster_m); }
  int64_t tile_columns(int64_t n) const { return ceil_div(n, tile_n); }
  // With no depth there is still one, of zeros.
  int64_t steps(int64_t k) const { return larger<int64_t>(ceil_div(k, tile_k), 1); }

  const Kernel* kernel;
  Style style;
  DType dtype;

  // A `cpu` or `direct` kernel's row is not read for these.
  char order_a = 'r';
  char order_b = 'c';
  bool tf32 = false;
  bool needs_shuffled_b = false;
  bool takes_turns = false;  // Half of the waves load while the others multiply.
  int tile_m = 1;
  int tile_n = 1;
  int tile_k = 1;
  int wave_m = 1;
  int wave_n = 1;
  int cluster_m = 1;
  int steps_in_flight = 1;
  int blocks_per_cu = 1;
};

// The blocks, or clusters, of this kernel that the chip holds at once.
inline uint32_t workers_of(const Machine& machine, const Tiling& kernel) {
  return larger(machine.compute_units / kernel.cluster_m, 1) * kernel.blocks_per_cu;
}

}  // namespace ckt::tiled
