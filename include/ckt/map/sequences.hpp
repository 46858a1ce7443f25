// Where each sequence's queries and keys lie: in a batch, packed, or in a dense or paged cache.
// Every length, boundary and page is clamped as it is read, so none leads outside a tensor.
#pragma once

#include "ckt/arch/arch.hpp"
#include "ckt/core/attention_params.hpp"
#include "ckt/map/band.hpp"

namespace ckt::map {

// `offset` counts elements.
CKT_DEVICE int64_t read_index(const IndexRef& indices, int64_t offset) {
  return indices.is_int64 ? arch::global_load(static_cast<const int64_t*>(indices.data) + offset)
                          : arch::global_load(static_cast<const int32_t*>(indices.data) + offset);
}

CKT_DEVICE int64_t clamped(int64_t value, int64_t most) {
  return larger<int64_t>(smaller(value, most), 0);
}

// Where packed sequence `index` starts, of `count` in `rows` rows. The first starts at 0. The rows
// after the last boundary are padding, which is sequence `count`.
CKT_DEVICE int32_t packed_start(const IndexRef& starts, int64_t index, int64_t count,
                                int32_t rows) {
  if (index == 0) return 0;
  if (index > count) return rows;
  return static_cast<int32_t>(clamped(read_index(starts, index * starts.stride), rows));
}

// A sequence's rows of a tensor that is no cache.
struct Rows {
  int64_t entry;
  int32_t first;
  int32_t count;
};

CKT_DEVICE Rows rows_of(const IndexRef& starts, int64_t index, int64_t count, int32_t rows) {
  if (!starts.data) return {index, 0, rows};
  const int32_t first = packed_start(starts, index, count, rows);
  return {0, first, larger(packed_start(starts, index + 1, count, rows) - first, 0)};
}

struct Sequence {
  // By which the bias, slopes and dropout go. Padding has the last real sequence's.
  int64_t index;
  Rows q;  // Also of out, lse and their gradients.
  // In a cache the entry is the slot, `first` is 0, and `count` includes the new keys.
  Rows k;
  // That of padding has no keys, though k.count rows of dk and dv are its to clear.
  Band band;

  // Among all sequences' queries.
  CKT_DEVICE int64_t token(const AttentionParams& params, int32_t query) const {
    return q.entry * params.queries + q.first + query;
  }
};

// The sequence's rows of k_new and v_new.
CKT_DEVICE Rows new_rows_of(const AttentionParams& params, int64_t index) {
  return rows_of(params.key_starts, index, params.sequences, params.cache.new_keys);
}

// Before the call.
CKT_DEVICE int32_t cached_length(const Cache& cache, int64_t index) {
  const IndexRef& lengths = cache.lengths;
  return static_cast<int32_t>(clamped(
      lengths.data ? read_index(lengths, index * lengths.stride) : cache.length, cache.capacity));
}

// As given, so it may not exist.
CKT_DEVICE int64_t slot_of(const Cache& cache, int64_t index) {
  const IndexRef& slots = cache.slot_of_sequence;
  return slots.data ? read_index(slots, index * slots.stride) : index;
}

// The entry of k and v that is page `page` of a slot which exists. As given, so it may not exist.
CKT_DEVICE int64_t entry_of_page(const Cache& cache, int64_t slot, int32_t page) {
  if (!cache.pages.data) return slot;
  return read_index(cache.pages, slot * cache.pages_slot_stride + page * cache.pages.stride);
}

// sequence_of, given its rows.
CKT_DEVICE Sequence sequence_with(const AttentionParams& params, int64_t index, Rows q, Rows k) {
  const bool is_padding = index == params.sequences;
  const int32_t diagonal = params.bottom_right ? k.count - q.count : 0;
  return {larger<int64_t>(index - is_padding, 0),
          q,
          k,
          {q.count, is_padding ? 0 : k.count, larger(diagonal - params.left, -q.count),
           smaller(diagonal + params.right, k.count), diagonal}};
}

// `index` is at most params.sequences, and that only for packed queries. A cache with no entries or
// slots must have no capacity.
template <bool kHasCache>
CKT_DEVICE Sequence sequence_of(const AttentionParams& params, int64_t index) {
  const bool is_padding = index == params.sequences;
  const Rows q = rows_of(params.query_starts, index, params.sequences, params.queries);
  Rows k = {};
  if constexpr (!kHasCache) {
    k = rows_of(params.key_starts, index, params.sequences, params.keys);
  } else if (!is_padding) {
    const Cache& cache = params.cache;
    k = {clamped(slot_of(cache, index), cache.slots - 1), 0,
         smaller(cached_length(cache, index) + new_rows_of(params, index).count, cache.capacity)};
  }
  return sequence_with(params, index, q, k);
}

}  // namespace ckt::map
