// Reads boundaries, lengths, slots and pages on the host, and checks them.
#include <algorithm>

#include "call.hpp"

namespace ckt::dispatcher::detail {
namespace {

class Indices {
 public:
  Indices(const char* name, const Tensor& tensor) : name_(name) {
    if (tensor) values_ = tensor.values();
  }

  bool is_given() const { return !values_.empty(); }

  int64_t at(int64_t index, int64_t least, int64_t most) const {
    const auto value = static_cast<int64_t>(std::clamp(values_[index], -0x1p62, 0x1p62));
    if (value < least || value > most) {
      require_range(join(name_, "[", index, "]").c_str(), value, least, most);
    }
    return value;
  }

  // The first row and the length of one of `count` sequences, which divide `rows` among them.
  std::pair<SequenceRows::Place, int64_t> part(int64_t sequence, int64_t count,
                                               int64_t rows) const {
    if (!is_given()) return {{sequence, 0}, rows};
    const int64_t begin = at(sequence, 0, sequence == 0 ? 0 : rows);
    return {{0, begin}, at(sequence + 1, sequence + 1 == count ? rows : begin, rows) - begin};
  }

 private:
  const char* name_;
  std::vector<double> values_;
};

}  // namespace

std::vector<SequenceRows> AttentionCall::sequences(bool wants_keys) const {
  const AttentionParams& p = params_;
  const Indices query_starts("cu_seqlens_q", given_.cu_seqlens_q);
  const Indices key_starts("cu_seqlens_k", given_.cu_seqlens_k);
  const Indices lengths("cache_lengths", cached_.cache_lengths);
  const Indices slots("cache_batch_idx", cached_.cache_batch_idx);
  const Indices pages("block_table", cached_.block_table);

  std::vector<SequenceRows> all(p.sequences);
  for (int64_t s = 0; s < p.sequences; ++s) {
    SequenceRows& rows = all[s];
    std::tie(rows.first_query, rows.queries) = query_starts.part(s, p.sequences, p.queries);
    auto [first, keys] = key_starts.part(s, p.sequences, p.has_cache ? p.cache.new_keys : p.keys);
    if (p.has_cache) {
      rows.first_new_key = first;
      rows.new_keys = keys;
      require_range("a sequence's number of new keys", keys, 0, p.cache.capacity);
      keys += lengths.at(s, 0, p.cache.capacity - keys);
      first = {slots.is_given() ? slots.at(s, 0, p.cache.slots - 1) : s, 0};
    }
    for (int64_t start = 0; start < keys; start += p.keys) {
      const int64_t entry =
          pages.is_given() ? pages.at(first.entry * cached_.block_table.size(1) + start / p.keys, 0,
                                      p.cache.entries - 1)
                           : first.entry;
      for (int64_t row = 0; wants_keys && row < smaller<int64_t>(keys - start, p.keys); ++row) {
        rows.keys.push_back({entry, first.row + row});
      }
    }

    for (const auto& [place, length] : {std::pair{2, rows.queries}, {1, keys}}) {
      const int64_t size = size_from_end(given_.bias, place);
      if (size == 1 || size >= length) continue;
      refuse_shape("bias", given_.bias,
                   join("cover sequence ", s, "'s ", rows.queries, " queries and ", keys, " keys"));
    }
    if (cached_.rotary_cos && cached_.rotary_cos.size(0) < keys) {
      refuse_shape("rotary_cos", cached_.rotary_cos,
                   join("have a row for each of ", keys, " positions"));
    }
  }
  return all;
}

void AttentionCall::check_indices() const {
  if (params_.is_packed() || params_.has_cache) sequences(false);
}

}  // namespace ckt::dispatcher::detail
