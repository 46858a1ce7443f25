// What the small kernels that serve attention's planner are told.
#pragma once

#include "ckt/map/attention_plan.hpp"

namespace ckt::map {

// A thread of the append moves two runs of this many columns.
inline constexpr int kAppendRun = 8;

// Rows go by new token, then the heads of k and those of v; and after those by query, then head.
struct AppendPlan {
  AttentionCacheParams problem;
  TensorRef turned_q = {};
  int32_t padded_head_size = 0;  // Of turned_q, whose padding is written too.
  int64_t new_rows = 0;
  int64_t rows = 0;
  int64_t first_block = 0;
  int32_t log2_lanes = 0;  // The threads of one row.
};

// A thread of the merge sums one run of columns, with a batch of splits in flight.
inline constexpr int kMergeRun = 4;
inline constexpr int kMergeBatch = 4;
inline constexpr int kMaxLog2MergeSharers = 5;

struct MergePlan {
  AttentionParams problem;
  SplitStates states;
  int32_t splits;
  uint32_t runs;  // Of all rows.
  FastDivisor runs_per_row;
  FastDivisor heads;
  FastDivisor queries;
  int32_t log2_sharers = 0;  // The threads that share one run's splits.
};

// The threads of one row of the statistics.
inline constexpr int kStatisticsLanes = 4;

struct StatisticsPlan {
  AttentionParams problem;
  TensorRef dout;
  RowStatistics rows;
  void* zeros;
  int64_t zero_vectors;
  int64_t zero_vectors_per_block = 0;
  int64_t first_block = 0;
};

// A block sums one head.
struct DsinksPlan {
  AttentionParams problem;
  RowStatistics rows;
  void* dsinks;
  int32_t first_head = 0;
};

}  // namespace ckt::map
