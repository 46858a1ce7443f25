#include "cpu.hpp"

namespace ckt::conv_detail {

const char* cpu_refusal(const Candidate&, const Request&) {
  return "this build cannot launch a convolution on the CPU";
}

Estimate cpu_estimate(const Candidate&, const Request&, const Schedule&, int) { return {}; }

void run_on_cpu(Device&, const Candidate&, const Request&, const Schedule&) {}

}  // namespace ckt::conv_detail
