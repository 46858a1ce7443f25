#include "narrow.hpp"

namespace ckt::conv_detail {

const char* narrow_refusal(const Candidate&, const Request&) {
  return "this build cannot launch a direct kernel";
}

Estimate narrow_estimate(const Machine&, const Candidate&, const Request&, const Schedule&) {
  return {};
}

void launch_narrow(Launches&, const Machine&, const Candidate&, const Request&, const Schedule&) {}

}  // namespace ckt::conv_detail
