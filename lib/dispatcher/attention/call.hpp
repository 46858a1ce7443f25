#pragma once

#include "../call.hpp"
#include "ckt/host/attention.hpp"

namespace ckt::dispatcher::detail {

// Where one sequence's rows are.
struct SequenceRows {
  struct Place {
    int64_t entry;
    int64_t row;
  };

  Place first_query;
  int64_t queries;
  std::vector<Place> keys;
  // The last `new_keys` of them are appended, from k_new.
  Place first_new_key = {};
  int64_t new_keys = 0;
};

// All three operations: the backward one and the one with a cache each add to the forward one.
class AttentionCall final : public Call {
 public:
  explicit AttentionCall(const Attention& attention);
  explicit AttentionCall(const AttentionBackward& backward);
  explicit AttentionCall(const AttentionKvCache& cached);

  Problem problem() const override;
  ckt::Explanation explain(const Site& site, const Policy& policy) const override;
  void run(ckt::Device& device, Stream stream, const Policy& policy,
           const ckt::Kernel* kernel) const override;
  void check_indices() const override;
  std::vector<Expected> expect_on_host() const override;

 private:
  enum class Op { forward, backward, cache };
  class Recomputation;

  void read_tensors(Arguments::Role of_keys, Arguments::Role of_results);
  void read_options();
  void read_score_tensors();
  void read_cache();
  void read_new_keys();
  // Reads and checks the indices. `keys` is filled only if it is wanted.
  std::vector<SequenceRows> sequences(bool wants_keys) const;

  // Calls `action` with the parameters of this operation.
  template <class Action>
  auto visit(Action action) const {
    return op_ == Op::forward    ? action(params_)
           : op_ == Op::backward ? action(backward_params_)
                                 : action(cache_params_);
  }

  Op op_;
  // With packed tensors as (1, heads, tokens, dim), and `lse` with one column.
  Attention given_;
  AttentionBackward backward_;
  AttentionKvCache cached_;
  AttentionParams params_;
  AttentionBackwardParams backward_params_;
  AttentionCacheParams cache_params_;
  AttentionOptions options_;
};

}  // namespace ckt::dispatcher::detail
