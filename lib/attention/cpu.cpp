#include "cpu.hpp"

#include "ckt/host/errors.hpp"

namespace ckt::attention_detail {

const char* cpu_refusal(const Candidate&, const Request&) { return "it cannot be launched"; }

Estimate cpu_estimate(const Candidate&, const Request&, const Schedule&, int) { return {}; }

void run_on_cpu(Device&, const Candidate& kernel, const Request&, const Schedule&) {
  throw UnsupportedError(kernel.kernel->name + " cannot be launched");
}

}  // namespace ckt::attention_detail
