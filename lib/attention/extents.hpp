// Tells the simulator which elements a call's kernels may touch.
#pragma once

#include "ckt/host/attention.hpp"
#include "ckt/host/launches.hpp"
#include "request.hpp"

namespace ckt::attention_detail {

// The request's own arrays, and none of the workspace.
void note_extents(Launches& launches, const Request& request);

}  // namespace ckt::attention_detail
