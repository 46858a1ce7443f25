// What selection and planning need of the `tma` kernels.
#pragma once

#include "candidate.hpp"
#include "ckt/host/launches.hpp"
#include "ckt/map/attention_plan.hpp"

namespace ckt::attention_detail {

// Why the kernel cannot serve, or null. Its type, head sizes and score terms are known to suit, no
// tensor is empty, and a cache has vector rows.
const char* hopper_refusal(const Candidate& kernel, const Request& request);

// Adds the launches that do the plan's items. A huge batch comes as several plans.
void launch_on_hopper(Launches& launches, const Candidate& kernel, const map::AttentionPlan& plan);

// How many lines a deterministic backward pass of so many items, of `steps` each, should
// interleave.
int64_t lines_that_hide_turns(int head_dim, int blocks, double items, double steps);

// Allocates what the kernel needs as zeros, if anything, which the statistics kernel then clears.
// `problem` is that of the plans to come.
Region hopper_zeros(Launches& launches, const Candidate& kernel,
                    const AttentionBackwardParams& problem);

// The plan's sequences are those from key_grid.first_sequence on that its grids cover.
void launch_on_hopper(Launches& launches, const Candidate& kernel,
                      const map::AttentionBackwardPlan& plan, const Region& zeros);

}  // namespace ckt::attention_detail
