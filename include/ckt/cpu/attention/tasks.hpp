// What attention's schedulers, which are compiled once, ask of an instruction set's kernels.
#pragma once

#include "ckt/map/attention_plan.hpp"

namespace ckt::cpu {

// Tasks cut rows and keys at multiples of these, counted from a sequence's first. No sum then
// depends on where the cuts are, unless keys are split.
inline constexpr int kForwardRowUnit = 32;
inline constexpr int kSplitKeyUnit = 32;
inline constexpr int kBackwardUnit = 128;

// These bound a task's scratch memory.
inline constexpr int kMostForwardRows = 1024;
inline constexpr int kMostDecodeHeads = 16;

// Some rows of one sequence and kv head, against some of their keys. Row r is query r / heads of
// head first_head + r % heads, so heads that share keys share the work of reading them.
struct AttentionTask {
  const AttentionParams* problem;
  map::Sequence sequence;
  int32_t kv_head;
  int32_t first_head;
  int32_t heads;
  int64_t first_row;
  int64_t end_row;
  map::Span keys;

  CKT_INLINE map::Span queries_of(int64_t first, int64_t end) const {
    return {static_cast<int32_t>(first / heads), static_cast<int32_t>(ceil_div(end, heads))};
  }

  // Those of the task's keys that any of these rows sees.
  CKT_INLINE map::Span keys_of(int64_t first, int64_t end) const {
    const map::Span seen = sequence.band.keys_of(queries_of(first, end));
    return {larger(seen.begin, keys.begin), smaller(seen.end, keys.end)};
  }

  // In each array of RowStatistics.
  CKT_INLINE int64_t place_of(int32_t query, int32_t head) const {
    return head * problem->tokens() + sequence.token(*problem, query);
  }
};

// What a split leaves of each row: the weighted sum of values, then the softmax's state.
struct PartialRows {
  static constexpr int kStateFloats = 16;
  float* data = nullptr;
  int64_t pitch = 0;

  CKT_INLINE static int64_t pitch_for(int32_t v_head_size) {
    return round_up(v_head_size, kStateFloats) + kStateFloats;
  }
  CKT_INLINE float* sums(int64_t row) const { return data + row * pitch; }
  CKT_INLINE float* state(int64_t row) const { return sums(row + 1) - kStateFloats; }
};

// It writes out and lse, unless one of these is given.
struct ForwardTask : AttentionTask {
  PartialRows partial = {};
  // Rows whose lse is coarse get a base and an excess that are not.
  const map::RowStatistics* statistics = nullptr;
};

// In fp32, an lse this large has lost bits that the probabilities need.
CKT_INLINE bool is_coarse(float lse) {
  return __builtin_fabsf(lse) > 256 && __builtin_fabsf(lse) < __builtin_huge_valf();
}

// The gradients of some scores, by key and then row.
struct ScoreGradients {
  const float* data;
  int64_t stride;
  int64_t first_row;
  int32_t rows;
  map::Span keys;
};

struct BackwardTask : AttentionTask {
  const AttentionBackwardParams* gradients;
  map::RowStatistics statistics;
  bool writes_dq = false;     // The task then has all the keys.
  bool writes_dk_dv = false;  // The task then has all the rows.
  void (*observe)(void* observer, const ScoreGradients&) = nullptr;
  void* observer = nullptr;
};

struct AttentionKernel {
  // `decode` takes at most so many rows.
  int32_t most_decode_rows;
  // Packing a key takes as long as attending to it with so many rows.
  int32_t packing_rows;
  // Multiply-adds that are worth waking a thread for.
  double least_work;

  void (*forward)(const ForwardTask&);
  // For all the rows of `kv_heads` heads from the task's on, whose partial rows follow each other.
  void (*decode)(const ForwardTask&, int32_t kv_heads);
  // Each split's rows lie `split_rows` after those of the one before.
  void (*merge)(const ForwardTask&, int32_t splits, int64_t split_rows);
  // Fills in the rows' statistics, and says whether any lse is coarse.
  bool (*find_statistics)(const BackwardTask&);
  void (*backward)(const BackwardTask&);
};

// `launch` is what the entry point was given.
void run_attention(const AttentionKernel& kernel, const void* launch);

}  // namespace ckt::cpu
