// GEMM's part in selection: the cost model as a judge of one policy's kernels on one machine.
#pragma once

#include "ckt/host/selector_base.hpp"
#include "cost_model.hpp"

namespace ckt::gemm_detail {

struct Choice {
  const Candidate* candidate;
  Decision decision;
  // The kernel takes the request's one problem only as its transpose.
  bool transposes = false;
};

// A call's problems as the caller gave them, which is what its key describes, and `oriented`.
struct Question {
  Request given;
  Request oriented;
};

class Selector : public SelectorBase<Selector, Candidate> {
 public:
  Selector(const Policy& policy, const Target& target, int compute_units);

  std::span<const Kernel* const> kernels() const { return of_op(0).kernels; }

  // `device` may be null.
  Choice choose(const Question& question, const Device* device) const;
  Explanation explain(const Question& question, const Device* device) const;
  // Any kernel, the policy's or not.
  Choice insist(const Kernel& kernel, const Question& question) const;

  void report(const Question& question, const Choice& choice) const;

 private:
  class GemmJudge;

  std::span<const Candidate* const> candidates() const { return of_op(0).candidates; }
};

}  // namespace ckt::gemm_detail
