#include "hopper.hpp"

namespace ckt::conv_detail {

const char* hopper_refusal(const Candidate&, const ConvParams&, const map::ConvGeometry&) {
  return "this build cannot launch a tma kernel";
}

void launch_on_hopper(Launches&, const Candidate&, const ConvParams&, const map::ConvPlan&) {}

}  // namespace ckt::conv_detail
