// Chooses among the GEMM kernels of one machine.
#pragma once

#include <vector>

#include "ckt/host/gemm.hpp"
#include "cost_model.hpp"

namespace ckt::gemm_detail {

// A kernel, and the problem in the orientation in which that kernel takes it.
struct Choice {
  const Candidate* candidate;
  Fit fit;
  GemmParams problem;
};

class Selector {
 public:
  Selector(const Target& target, int compute_units, const std::vector<Kernel>& kernels);

  // Over the built-in sets. It lives as long as the process.
  static const Selector& of(const Target& target, int compute_units);

  const Target& target() const { return *target_; }
  const Machine& machine() const { return machine_; }
  const Kernel& repack_kernel(DType dtype) const;

  Choice choose(const GemmParams& problem, const GemmOptions& options) const;
  std::vector<GemmVerdict> rank(const GemmParams& problem, bool allow_tf32) const;

 private:
  Choice insist(const Kernel& kernel, const GemmParams& problem, bool allow_tf32) const;

  const Target* target_;
  Machine machine_;
  std::vector<Candidate> candidates_;
  std::map<DType, const Kernel*> repack_kernels_;
};

}  // namespace ckt::gemm_detail
