#include "hopper.hpp"

#include "ckt/host/errors.hpp"

namespace ckt::attention_detail {

const char* hopper_refusal(const Candidate&, const Request&) { return "it cannot be launched"; }

void launch_on_hopper(Launches&, const Candidate& kernel, const map::AttentionPlan&) {
  throw UnsupportedError(kernel.kernel->name + " cannot be launched");
}

Region hopper_zeros(Launches&, const Candidate&, const AttentionBackwardParams&) { return {}; }

void launch_on_hopper(Launches&, const Candidate& kernel, const map::AttentionBackwardPlan&,
                      const Region&) {
  throw UnsupportedError(kernel.kernel->name + " cannot be launched");
}

}  // namespace ckt::attention_detail
