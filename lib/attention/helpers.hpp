// Launches of the small kernels that run before and after an attention kernel.
#pragma once

#include "ckt/host/attention.hpp"
#include "ckt/host/launches.hpp"
#include "ckt/map/attention_plan.hpp"

namespace ckt::attention_detail {

// Appends the new keys and values, if any. With a rotary embedding, `params` then has the turned
// queries, with vector rows, as its q.
void launch_append(Launches& launches, AttentionCacheParams& params);

map::SplitStates allocate_states(Launches& launches, const AttentionParams& problem, int splits);
void launch_merge(Launches& launches, const AttentionParams& problem,
                  const map::SplitStates& states, int splits);

// Each array is followed by this many bytes of no use, so that a kernel may load a whole tile's.
inline constexpr size_t kStatisticsSlack = 1024;

// q, k and dout have vector rows. The same launch clears `zeros`.
map::RowStatistics launch_statistics(Launches& launches, const AttentionBackwardParams& params,
                                     const Region& zeros);
void launch_dsinks(Launches& launches, const AttentionBackwardParams& params,
                   const map::RowStatistics& rows);

}  // namespace ckt::attention_detail
