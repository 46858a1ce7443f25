// The gradient of the bias on a GPU, whichever kernel made the other gradients.
#pragma once

#include "ckt/host/attention.hpp"
#include "ckt/host/launches.hpp"
#include "ckt/map/attention_plan.hpp"

namespace ckt::attention_detail {

// Called once if there is a dbias, even for a problem with no scores, after the statistics. The
// plan's grids are another kernel's. `launches` knows the extents of all the plan's arrays.
void launch_dbias(Launches& launches, const map::AttentionBackwardPlan& plan);

}  // namespace ckt::attention_detail
