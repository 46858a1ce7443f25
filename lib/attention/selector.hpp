// Attention's part in selection: the cost model as a judge of one policy's kernels on one machine.
#pragma once

#include "ckt/host/selector_base.hpp"
#include "cost_model.hpp"

namespace ckt::attention_detail {

struct Choice {
  const Candidate* candidate;
  Decision decision;
};

class Selector : public SelectorBase<Selector, Candidate> {
 public:
  Selector(const Policy& policy, const Target& target, int compute_units);

  // `device` may be null.
  Choice choose(const Request& request, const Device* device) const;
  Explanation explain(const Request& request, const Device* device) const;
  // The kernel that the options name, which must be the policy's if they name that too.
  Choice insist(const Request& request) const;

  void report(const Request& request, const Choice& choice) const;

 private:
  class AttentionJudge;
};

}  // namespace ckt::attention_detail
