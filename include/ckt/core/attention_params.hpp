// What every attention kernel is told, on every back end.
#pragma once

#include "ckt/core/numbers.hpp"

namespace ckt {

inline constexpr int kMaxHeadSize = 256;
// The most positions of a tensor or of a sequence's cache. Sums of two fit 32 bits.
inline constexpr int32_t kMaxPositions = 1'000'000'000;

// Elements by (entry, head, row, column). An entry is a sequence of a batch or a page of a cache; a
// packed tensor has only one. Strides count elements, and may be zero or negative.
struct TensorRef {
  void* data = nullptr;
  int64_t entry_stride = 0;
  int64_t head_stride = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  DType dtype = DType::fp32;
  // Set by the GPU planner. Columns are adjacent; each row starts on kVectorBytes and may be
  // accessed in whole vectors, whose excess reads as zeros; no stride is negative or reaches 2^39
  // bytes; and rows lie less than 2^22 bytes apart.
  int32_t has_vector_rows = 0;

  template <class T>
  CKT_INLINE T* row(int64_t entry, int64_t head, int64_t row) const {
    return static_cast<T*>(data) + entry * entry_stride + head * head_stride + row * row_stride;
  }
};

// int32 or int64 values in the device's memory, which kernels never trust.
struct IndexRef {
  const void* data = nullptr;
  int64_t stride = 1;
  int32_t is_int64 = 0;
};

// By (sequence, head, query, key), with zero strides where it is broadcast.
struct BiasRef {
  TensorRef values = {};
  // One byte each, and zero masks. `values.dtype` is then int8; else it is fp32, fp16 or bf16.
  int32_t is_boolean = 0;
  // Later positions read these, so no length can lead outside. Zero where it is broadcast.
  int32_t last_query = 0;
  int32_t last_key = 0;
};

// fp32, fp16 or bf16, by (sequence, head).
struct HeadValues {
  const void* data = nullptr;
  int64_t sequence_stride = 0;
  int64_t head_stride = 0;
  DType dtype = DType::fp32;
};

// A row of an fp8 tensor stands for itself times `value`, and times, if there is data, the fp32 at
// the row's (entry, head, row >> row_shift).
struct Descale {
  float value = 1;
  int32_t row_shift = 0;
  TensorRef factors = {};
};

// A probability is kept where math/dropout.hpp's bits are at least `threshold`.
struct Dropout {
  uint32_t threshold = 0;  // rate * 2^32, below 2^32. Zero: no dropout.
  float kept_scale = 1;    // 1 / (1 - rate), or zero for a rate of 1.
  uint64_t seed = 0;
  uint64_t offset = 0;
  // If given, the seed and the offset are here instead, in the device's memory.
  const int64_t* state = nullptr;
  int64_t state_stride = 1;
};

// Where sequences' keys are when k and v are a cache. map/sequences.hpp reads it.
struct Cache {
  int64_t entries = 0;  // Of k and v.
  // The rows of the page table, or else `entries`: what a sequence's slot counts.
  int64_t slots = 0;
  int32_t capacity = 0;  // The keys that one sequence has room for.
  int32_t length = 0;    // Of every sequence before the call, unless `lengths` are given.
  IndexRef lengths = {};
  IndexRef slot_of_sequence = {};  // Absent: its own number.
  // (slots, ceil(capacity / keys)) entries. Absent: a slot is an entry.
  IndexRef pages = {};
  int64_t pages_slot_stride = 0;
  // The rows of each entry of the new keys, which are all sequences' if `key_starts` is given.
  int32_t new_keys = 0;
};

// A score is scale * q.k; then softcap * tanh(score / softcap); then plus the bias, and minus the
// slope times the distance from the diagonal; then masked.
struct AttentionParams {
  int64_t sequences = 0;
  int32_t heads = 0;
  int32_t kv_heads = 0;  // Divides `heads`. Neighbouring query heads share one.
  int32_t queries = 0;   // The rows of each entry of q.
  int32_t keys = 0;      // The rows of each entry of k: for a paged cache, the page size.
  int32_t head_size = 0;
  int32_t v_head_size = 0;
  // Of one type. `out` has it too, or bf16 for fp8. `lse` is fp32, with one column, or absent.
  TensorRef q = {}, k = {}, v = {}, out = {}, lse = {};
  // For packed tensors, `sequences` + 1 boundaries. Without a cache, both are given or neither is.
  // With one, `key_starts` bounds the new keys.
  IndexRef query_starts = {}, key_starts = {};
  int32_t has_cache = 0;
  Cache cache = {};

  float scale = 1;
  float softcap = 0;  // Zero: none.
  // The diagonal runs through the last query and the last key, or else through the first ones.
  int32_t bottom_right = 1;
  // A query sees this many keys before, and after, its diagonal one. Causal is `right` = 0.
  int32_t left = kMaxPositions;
  int32_t right = kMaxPositions;
  BiasRef bias = {};
  HeadValues slopes = {};
  HeadValues sinks = {};
  Dropout dropout = {};
  Descale descale_q = {}, descale_k = {}, descale_v = {};

  CKT_INLINE bool is_packed() const { return query_starts.data; }
  // All sequences' queries.
  CKT_INLINE int64_t tokens() const { return is_packed() ? queries : sequences * queries; }
  // Whether scores are more than a positive multiple of q.k, or probabilities are dropped.
  CKT_INLINE bool has_score_terms() const {
    return !(scale > 0) || softcap != 0 || bias.values.data || slopes.data || dropout.threshold;
  }
};

// The forward call had no cache and no fp8. Its `out` and `lse` are inputs here.
struct AttentionBackwardParams {
  AttentionParams forward = {};
  TensorRef dout = {}, dq = {}, dk = {}, dv = {};  // Of q's type.
  // Absent, or of the bias's type and of these sizes, each of them 1 where the bias is broadcast.
  // Every element is written, with the sum over all that it was broadcast to.
  TensorRef dbias = {};
  int64_t dbias_sizes[4] = {};
  // Absent, or dense (heads,) of the sinks' type: the sum over all sequences, rounded once.
  void* dsinks = nullptr;
  int32_t deterministic = 1;
};

// Turns the first 2 * pairs columns of q and of the new keys by their positions' angles: in fp32,
// rounded once, and saturated for fp8. New key t is at position length + t, and query i on its
// bottom-right diagonal. Positions count as from 0 to `positions` - 1.
struct Rotary {
  TensorRef cos = {}, sin = {};  // A row for each position; fp32, fp16 or bf16.
  int32_t pairs = 0;             // Zero: none.
  int32_t positions = 0;
  int32_t interleaved = 0;  // Pairs are columns (2i, 2i + 1), or else (i, i + pairs).
};

// The new keys and values, if any, are first appended to the cache, and then attended to. Those
// past the capacity, or whose slot or page does not exist, are dropped.
struct AttentionCacheParams {
  AttentionParams attention = {};
  TensorRef k_new = {}, v_new = {};  // Of q's type.
  Rotary rotary = {};
};

}  // namespace ckt
