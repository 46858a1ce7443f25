// Which keys a query sees: a band about the diagonal.
#pragma once

#include "ckt/core/basics.hpp"

namespace ckt::map {

// Positions from `begin` up to `end`. None if `end` is not the greater.
struct Span {
  int32_t begin;
  int32_t end;

  CKT_INLINE constexpr bool is_empty() const { return end <= begin; }
  CKT_INLINE constexpr bool has(int32_t position) const {
    return position >= begin && position < end;
  }
  // The blocks of `size` positions, counted from position 0, that it touches.
  CKT_INLINE constexpr Span blocks(int32_t size) const {
    return is_empty() ? Span{0, 0} : Span{begin / size, ceil_div(end, size)};
  }
  // Those that lie wholly within it.
  CKT_INLINE constexpr Span whole_blocks(int32_t size) const {
    return is_empty() ? Span{0, 0} : Span{ceil_div(begin, size), end / size};
  }
  // Part `index` of `parts` that differ in length by at most one, the longer ones first.
  CKT_INLINE constexpr Span part(int32_t index, int32_t parts) const {
    const int32_t each = (end - begin) / parts;
    const int32_t longer = end - begin - each * parts;
    const int32_t first = begin + index * each + smaller(index, longer);
    return {first, first + each + (index < longer)};
  }
};

// Query i < queries sees key j < keys if low <= j - i <= high.
struct Band {
  int32_t queries;
  int32_t keys;
  int32_t low;
  int32_t high;
  int32_t diagonal;  // The j - i from which ALiBi measures.

  // Those that any of these queries sees.
  CKT_INLINE constexpr Span keys_of(Span of) const {
    const int32_t last = smaller(of.end, queries) - 1;
    if (last < of.begin) return {0, 0};
    return {larger(of.begin + low, 0), smaller(last + high + 1, keys)};
  }
  CKT_INLINE constexpr Span keys_of(int32_t query) const { return keys_of(Span{query, query + 1}); }

  // Those that see any of these keys.
  CKT_INLINE constexpr Span queries_of(Span of) const {
    const int32_t last = smaller(of.end, keys) - 1;
    if (last < of.begin) return {0, 0};
    return {larger(of.begin - high, 0), smaller(last - low + 1, queries)};
  }
  CKT_INLINE constexpr Span queries_of(int32_t key) const { return queries_of(Span{key, key + 1}); }

  // The keys that all of these queries see, if they exist: a block within needs no mask.
  CKT_INLINE constexpr Span keys_of_all(Span of) const {
    return {larger(smaller(of.end, queries) - 1 + low, 0), smaller(of.begin + high + 1, keys)};
  }
  CKT_INLINE constexpr Span queries_of_all(Span of) const {
    return {larger(smaller(of.end, keys) - 1 - high, 0), smaller(of.begin - low + 1, queries)};
  }
};

}  // namespace ckt::map
