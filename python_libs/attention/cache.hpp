// The arguments of attention_kvcache that say where keys are, and which to append.
#pragma once

#include "problem.hpp"

namespace ckt::python {

struct CacheArguments {
  nb::handle cache_lengths, k_new, v_new, block_table, rotary_cos, rotary_sin, rotary_interleaved,
      num_splits, cache_batch_idx;
};

class KvCache {
 public:
  // The problem has read its sizes. This gives it the longest length, if the host can tell.
  KvCache(Inputs& inputs, const CacheArguments& given, AttentionProblem& problem,
          AttentionCacheParams& params);

  bool appends() const { return k_new_.source.is_valid(); }
  // Without the GIL, and after the problem's own.
  void point_at_arrays(Uploads& uploads);

 private:
  void read_slots(Inputs& inputs, const CacheArguments& given);
  void read_new_keys(Inputs& inputs, const CacheArguments& given);
  void read_lengths(Inputs& inputs, nb::handle object);
  void read_rotary(Inputs& inputs, const CacheArguments& given);

  // cache_checks.cpp: all that the host can tell.
  void check_slots() const;
  void check_lengths() const;
  void check_pages() const;
  void check_appends() const;
  int32_t longest_keys() const;

  bool knows_lengths() const { return !lengths_.is_given() || lengths_.is_known(); }
  bool knows_slots() const { return !slots_.is_given() || slots_.is_known(); }
  bool knows_new_keys() const { return !new_starts_ || new_starts_->is_known(); }
  bool has_own_lengths() const { return lengths_.is_known() && lengths_.array().rank > 0; }
  // All, or only the first if the host sees no difference between their lengths.
  int64_t unlike_sequences() const;
  // Zero stands for a length or a count that is not known.
  int64_t length(int64_t sequence) const;
  int64_t new_keys(int64_t sequence) const;
  int64_t slot(int64_t sequence) const { return slots_.is_given() ? slots_[sequence] : sequence; }
  int64_t entry(int64_t sequence, int64_t page) const;

  AttentionProblem& problem_;
  AttentionCacheParams& params_;
  Cache& cache_;
  Indices lengths_, slots_, pages_;
  // Of all sequences, unless they have `lengths_`.
  int64_t common_length_ = 0;
  Tensor k_new_{kForwardTypes}, v_new_{kForwardTypes};
  // Null unless the new keys are packed.
  const Boundaries* new_starts_ = nullptr;
  Array cos_, sin_;
};

}  // namespace ckt::python
