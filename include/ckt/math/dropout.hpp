// Dropout's random bits: a hash of the seed and the position, and so the same on every back end.
// It is a sum of a query's word and a key's, mixed once more, because the forward pass holds runs
// of keys and the backward pass runs of queries: a block cipher would waste most of each block.
#pragma once

#include "ckt/core/basics.hpp"

namespace ckt::math {

// SplitMix64's finaliser.
CKT_INLINE constexpr uint64_t mix64(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
  x = (x ^ x >> 27) * 0x94d049bb133111ebu;
  return x ^ x >> 31;
}

// MurmurHash3's finaliser.
CKT_INLINE constexpr uint32_t mix32(uint32_t x) {
  x = (x ^ x >> 16) * 0x85ebca6bu;
  x = (x ^ x >> 13) * 0xc2b2ae35u;
  return x ^ x >> 16;
}

// The bits of one query head of one sequence. Positions count within the sequence.
struct DropoutStream {
  uint32_t of_queries;
  uint32_t of_keys;

  CKT_INLINE static constexpr DropoutStream of(uint64_t seed, uint64_t offset, uint64_t sequence,
                                               uint64_t head) {
    constexpr uint64_t kOdd = 0x9e3779b97f4a7c15u;
    const uint64_t of_call = mix64(mix64(seed + kOdd) + offset + kOdd);
    const uint64_t word = mix64(mix64(of_call + sequence + kOdd) + head + kOdd);
    return {static_cast<uint32_t>(word), static_cast<uint32_t>(word >> 32)};
  }

  CKT_INLINE constexpr uint32_t query_word(uint32_t query) const {
    return mix32(of_queries + query);
  }
  CKT_INLINE constexpr uint32_t key_word(uint32_t key) const { return mix32(of_keys + key); }
  CKT_INLINE static constexpr uint32_t bits(uint32_t query_word, uint32_t key_word) {
    return mix32(query_word + key_word);
  }
};

}  // namespace ckt::math
