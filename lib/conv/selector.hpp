// Convolution's part in selection: the cost model as a judge of one policy's kernels on one
// machine.
#pragma once

#include <vector>

#include "candidate.hpp"

namespace ckt::conv_detail {

struct Choice {
  const Candidate* candidate;
  Decision decision;
};

class Selector {
 public:
  Selector(const Policy& policy, const Target& target, int compute_units);

  // It lives as long as the policy.
  static const Selector& of(const Policy& policy, const Target& target, int compute_units);

  const Machine& machine() const { return machine_; }

  // `device` may be null.
  Choice choose(const Request& request, const Device* device) const;
  Explanation explain(const Request& request, const Device* device) const;
  // The kernel that the options name, which must be the policy's if they name that too.
  Choice insist(const Request& request) const;

  void report(const Request& request, const Choice& choice) const;

 private:
  class ConvJudge;
  struct OfOp {
    std::vector<const Kernel*> kernels;
    std::vector<const Candidate*> candidates;
  };

  const OfOp& of(const Request& request) const {
    return by_op_[static_cast<int>(request.problem.direction)];
  }

  uint64_t serial_;  // Unlike its address, no later selector has it.
  const Policy* policy_;
  const Target* target_;
  Machine machine_;
  OfOp by_op_[3];
};

}  // namespace ckt::conv_detail
