#include "selector.hpp"

#include <algorithm>
#include <limits>

#include "ckt/host/errors.hpp"
#include "ckt/host/strided_array.hpp"

namespace ckt::gemm_detail {

constexpr double kNever = std::numeric_limits<double>::infinity();

Selector::Selector(const Target& target, int compute_units, const std::vector<Kernel>& kernels)
    : target_(&target), machine_(target, compute_units) {
  for (const Kernel& kernel : kernels) {
    if (kernel.op == "gemm") candidates_.emplace_back(kernel);
    if (kernel.op == "repack") repack_kernels_[dtype_named(kernel.row.text("dtype"))] = &kernel;
  }
}

const Selector& Selector::of(const Target& target, int compute_units) {
  static auto& selectors = *new LazyMap<std::pair<const Target*, int>, Selector>;
  return selectors.get({&target, compute_units}, [&] {
    return Selector(target, compute_units, gemm_table().kernels(target));
  });
}

const Kernel& Selector::repack_kernel(DType dtype) const { return *repack_kernels_.at(dtype); }

Choice Selector::choose(const GemmParams& given, const GemmOptions& options) const {
  const GemmParams problem = oriented(given);
  if (options.kernel) return insist(*options.kernel, problem, options.allow_tf32);

  Choice best{nullptr, {}, problem};
  double least = kNever;
  for (const Candidate& candidate : candidates_) {
    const Fit fit = candidate.fit(problem, options.allow_tf32);
    if (fit.refusal != Refusal::none) continue;
    const double seconds = estimate_seconds(machine_, candidate, problem, fit);
    if (seconds < least) {
      least = seconds;
      best.candidate = &candidate;
      best.fit = fit;
    }
  }
  if (!best.candidate) {
    throw UnsupportedError(join("a GEMM of ", given.m, " x ", given.n, " x ", given.k,
                                " is too large for any kernel of ", target_->name));
  }
  return best;
}

Choice Selector::insist(const Kernel& kernel, const GemmParams& problem, bool allow_tf32) const {
  require_match(kernel, "gemm", *target_);
  static auto& candidates = *new LazyMap<const Kernel*, Candidate>;
  const Candidate& candidate = candidates.get(&kernel, [&] { return Candidate(kernel); });

  const Fit fit = candidate.fit(problem, allow_tf32);
  if (fit.refusal == Refusal::none) return {&candidate, fit, problem};
  // Any kernel can store a column-major result, only slowly, so the other orientation may do.
  const GemmParams other = transposed(problem);
  const Fit other_fit = candidate.fit(other, allow_tf32);
  if (other_fit.refusal == Refusal::none) return {&candidate, other_fit, other};
  throw UnsupportedError(
      join(kernel.name, " cannot run: ", candidate.explain(fit.refusal, problem)));
}

std::vector<GemmVerdict> Selector::rank(const GemmParams& given, bool allow_tf32) const {
  const GemmParams problem = oriented(given);
  std::vector<GemmVerdict> verdicts;
  for (const Candidate& candidate : candidates_) {
    const Fit fit = candidate.fit(problem, allow_tf32);
    if (fit.refusal != Refusal::none) {
      verdicts.push_back({candidate.kernel, kNever, candidate.explain(fit.refusal, problem), ""});
      continue;
    }
    const int copies = fit.repacks_a + fit.repacks_b;
    verdicts.push_back({candidate.kernel, estimate_seconds(machine_, candidate, problem, fit), "",
                        copies == 2   ? "copies both operands to align them"
                        : copies == 1 ? "copies one operand to align it"
                                      : ""});
  }
  std::ranges::stable_sort(verdicts, {}, &GemmVerdict::seconds);
  return verdicts;
}

}  // namespace ckt::gemm_detail

namespace ckt {

const Kernel& select_gemm(const Target& target, int compute_units, const GemmParams& problem,
                          bool allow_tf32) {
  const auto& selector = gemm_detail::Selector::of(target, compute_units);
  return *selector.choose(problem, {.allow_tf32 = allow_tf32}).candidate->kernel;
}

std::vector<GemmVerdict> rank_gemm(const Target& target, int compute_units,
                                   const GemmParams& problem, bool allow_tf32) {
  return gemm_detail::Selector::of(target, compute_units).rank(problem, allow_tf32);
}

}  // namespace ckt
