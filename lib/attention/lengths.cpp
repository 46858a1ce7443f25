#include "lengths.hpp"

namespace ckt::attention_detail {
namespace {

map::Band band_of(const AttentionParams& p, int32_t queries, int32_t keys) {
  const int32_t diagonal = p.bottom_right ? keys - queries : 0;
  return {queries, keys, larger(diagonal - p.left, -queries), smaller(diagonal + p.right, keys),
          diagonal};
}

}  // namespace

Lengths::Lengths(const Request& request) {
  const AttentionParams& p = request.problem;
  int32_t queries = request.longest_queries();
  int32_t keys = request.longest_keys();
  double count = static_cast<double>(p.sequences);
  if (p.is_packed() && p.sequences > 1) {
    const auto mean = [&](int64_t all) { return static_cast<int32_t>(ceil_div(all, p.sequences)); };
    queries = queries < p.queries ? larger(queries, mean(p.queries)) : mean(p.queries);
    if (!request.cached) keys = keys < p.keys ? larger(keys, mean(p.keys)) : mean(p.keys);
    are_ragged = queries > 1 && (request.options.longest_queries != queries ||
                                 1.0 * queries * p.sequences != p.queries);
    if (queries > 1) count = larger(1.0, (1.0 * p.queries - p.sequences) / (queries - 1));
  }
  longest = {count, band_of(p, queries, keys)};
  if (count < p.sequences) {
    const double others = p.sequences - count;
    const double left = request.cached ? keys : larger(p.keys - count * keys, 0.0) / others;
    rest = {others, band_of(p, 1, static_cast<int32_t>(smaller<double>(left, keys)))};
  }
}

}  // namespace ckt::attention_detail
