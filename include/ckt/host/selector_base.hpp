// What every family's selector holds: one policy's kernels for one machine, by op.
#pragma once

#include <atomic>
#include <initializer_list>
#include <vector>

#include "ckt/host/lazy_map.hpp"
#include "ckt/host/machine.hpp"
#include "ckt/host/selection.hpp"

namespace ckt {

// A kernel's row in the form that its family reads. It lives as long as the process.
template <class Candidate>
const Candidate& candidate_of(const Kernel& kernel) {
  static auto& candidates = *new LazyMap<const Kernel*, Candidate>;
  return candidates.get(&kernel, [&] { return Candidate(kernel); });
}

template <class Selector, class Candidate>
class SelectorBase {
 public:
  // It lives as long as the policy.
  static const Selector& of(const Policy& policy, const Target& target, int compute_units) {
    return policy.derived<Selector>(target, compute_units,
                                    [&] { return Selector(policy, target, compute_units); });
  }

  const Machine& machine() const { return machine_; }

 protected:
  // In order of priority.
  struct OfOp {
    std::vector<const Kernel*> kernels;
    std::vector<const Candidate*> candidates;
  };

  SelectorBase(const Policy& policy, const Target& target, int compute_units, KernelTable& table,
               std::initializer_list<const char*> ops)
      : policy_(&policy), target_(&target), machine_(target, compute_units) {
    for (const char* op : ops) {
      OfOp& own = by_op_.emplace_back(OfOp{policy.kernels(table, op, target), {}});
      for (const Kernel* kernel : own.kernels) {
        own.candidates.push_back(&candidate_of<Candidate>(*kernel));
      }
    }
  }

  // `op` counts those that the constructor was given.
  template <class Op>
  const OfOp& of_op(Op op) const {
    return by_op_[static_cast<size_t>(op)];
  }

  Site site_of(const Device* device) const { return {*target_, machine_.compute_units, device}; }

  // Throws UnsupportedError if no kernel can serve.
  Decision decide_or_refuse(const Judge& judge, const Device* device) const {
    const auto decision = decide(*policy_, site_of(device), judge);
    if (!decision) refuse(*policy_, site_of(device), judge);
    return *decision;
  }

  uint64_t serial_ = ++made_;  // Unlike its address, no later selector has it.
  const Policy* policy_;
  const Target* target_;
  Machine machine_;

 private:
  static inline std::atomic<uint64_t> made_ = 0;

  std::vector<OfOp> by_op_;
};

}  // namespace ckt
