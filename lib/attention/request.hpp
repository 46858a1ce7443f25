// One call of any of the family's operations, as selection and planning see it.
#pragma once

#include "ckt/host/attention.hpp"
#include "ckt/host/strided_array.hpp"

namespace ckt::attention_detail {

enum class Op { forward, backward, cache };

using ckt::name_of;

inline const char* name_of(Op op) {
  constexpr const char* kNames[] = {"attention", "attention_backward", "attention_kvcache"};
  return kNames[static_cast<int>(op)];
}

// It refers to the caller's structs.
struct Request {
  Request(const AttentionParams& given, const AttentionOptions& options)
      : op(Op::forward), problem(given), options(options) {}
  Request(const AttentionBackwardParams& given, const AttentionOptions& options)
      : op(Op::backward), problem(given.forward), backward(&given), options(options) {}
  Request(const AttentionCacheParams& given, const AttentionOptions& options)
      : op(Op::cache), problem(given.attention), cached(&given), options(options) {}

  Op op;
  const AttentionParams& problem;
  // Each is null but for its own operation.
  const AttentionBackwardParams* backward = nullptr;
  const AttentionCacheParams* cached = nullptr;
  const AttentionOptions& options;

  // The most keys that one sequence can have.
  int32_t most_keys() const {
    if (!cached) return problem.keys;
    return problem.cache.entries && problem.cache.slots && problem.keys ? problem.cache.capacity
                                                                        : 0;
  }
  // The most that any sequence is expected to have. Only speed may depend on these.
  int32_t longest_queries() const {
    const int32_t hint = problem.is_packed() ? options.longest_queries : 0;
    return hint > 0 ? smaller(hint, problem.queries) : problem.queries;
  }
  int32_t longest_keys() const {
    const Cache& cache = problem.cache;
    int64_t most = most_keys();
    if (cached && !cache.lengths.data) {
      most = smaller(most, int64_t{larger(cache.length, 0)} + cache.new_keys);
    }
    const int64_t hint = cached || problem.is_packed() ? options.longest_keys : 0;
    return static_cast<int32_t>(hint > 0 ? smaller(hint, most) : most);
  }

  bool is_masked() const { return smaller(problem.left, problem.right) < kMaxPositions; }
  bool has_row_descale() const {
    const auto varies = [](const Descale& of) { return of.factors.data && of.factors.row_stride; };
    return varies(problem.descale_q) || varies(problem.descale_k) || varies(problem.descale_v);
  }
  bool has_rows() const { return problem.tokens() && problem.heads; }
  bool has_scores() const { return has_rows() && problem.sequences && most_keys(); }
};

}  // namespace ckt::attention_detail
