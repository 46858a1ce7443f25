// A GEMM kernel's row in the form that selection and planning read, and whether it fits a problem.
#pragma once
#include <span>

#include "ckt/host/gemm.hpp"
#include "ckt/host/tiling.hpp"
#include "problem.hpp"

namespace ckt::gemm_detail {

// What a call asks for: one problem, or a list of groups for one launch.
struct Request {
  std::span<const GemmParams> problems;
  bool is_list = false;
  bool allow_tf32 = false;
  Schedule schedule = {};

  bool is_grouped() const { return is_list || problems.front().offsets; }
};

using tiled::Style;

enum class Refusal {
  none,
  dtype,
  tf32,
  isa,
  block_scales,
  packing,
  group_starts,
  layout,
  too_large,
  pitch,
  copy_too_large,
  transposition_too_large,
};

// How a kernel would take a problem. An operand that it cannot read in place is copied first.
struct Fit {
  Refusal refusal = Refusal::none;
  bool copies_a = false;
  bool copies_b = false;
};

struct Candidate : tiled::Tiling {
  explicit Candidate(const Kernel& kernel);

  Fit fit(const GemmParams& problem, const Request& request) const;
  std::string explain(Refusal refusal, const GemmParams& problem) const;
  bool takes_types(const GemmParams& problem) const;

  int64_t tile_rows(const GemmParams& p) const { return Tiling::tile_rows(p.m); }
  int64_t tile_columns(const GemmParams& p) const { return Tiling::tile_columns(p.n); }

  // CPU kernels
  std::string_view isa;
  bool isa_is_present = true;
  bool packs = false;

  // GPU kernels
  DType dtype_b = dtype;
  bool block_scales = false;
  // NVIDIA has no instruction that transposes fp32 on the way in. So the kernels that load straight
  // to shared memory take a transposed copy, which a large product soon repays.
  bool transposes_slowly = false;
  bool serves_all_layouts = false;
};

}  // namespace ckt::gemm_detail
