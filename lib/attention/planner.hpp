// Turns a request and its chosen GPU kernel into workspace and launches.
#pragma once

#include "cost_model.hpp"

namespace ckt::attention_detail {

// `schedule` is the estimate's.
void run_on_gpu(Device& device, const Machine& machine, const Candidate& kernel,
                const Request& request, const Schedule& schedule, Stream stream);

}  // namespace ckt::attention_detail
