// An attention kernel's row in the form that selection and planning read, and whether it fits.
#pragma once

#include "request.hpp"

namespace ckt::attention_detail {

enum class Style {
  cpu,
  qr,   // wave/
  tma,  // hopper/
};

struct Candidate {
  explicit Candidate(const Kernel& kernel);

  // Whether it suits the request. If not, and if `reason` is given, that says why.
  bool fits(const Request& request, std::string* reason = nullptr) const;

  const Kernel* kernel;
  Style style;
  DType dtype;
  // These three are unlimited where the row lacks them.
  int head_dim = kMaxHeadSize;
  int head_dim_v = kMaxHeadSize;
  bool score_terms = true;

  // CPU kernels
  std::string_view isa;
  bool isa_is_present = true;

  // GPU kernels
  int tile_m = 1;
  int tile_n = 1;
  // The positions in an item of each backward grid: tile_n and tile_m, unless the row says.
  int key_tile = 1;
  int query_tile = 1;
  // The positions that such an item streams in a step: the same, unless the row has a tile_k.
  int key_step = 1;
  int query_step = 1;
  int wave_m = 1;
  // The waves that share a tile's columns. Each runs the whole softmax, and, forward, q.k too.
  int column_waves = 1;
  int blocks_per_cu = 1;
};

}  // namespace ckt::attention_detail
