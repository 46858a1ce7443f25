// What the host can tell of a cache's lengths, slots and pages, given those of them that it sees.
#include <algorithm>

#include "cache.hpp"
#include "ckt/host/errors.hpp"

namespace ckt::python {

int64_t KvCache::length(int64_t sequence) const {
  if (!lengths_.is_known()) return common_length_;
  return lengths_[has_own_lengths() ? sequence : 0];
}

int64_t KvCache::new_keys(int64_t sequence) const {
  if (!new_starts_) return cache_.new_keys;
  return new_starts_->is_known() ? new_starts_->length(sequence) : 0;
}

int64_t KvCache::entry(int64_t sequence, int64_t page) const {
  return pages_.is_given() ? pages_[slot(sequence) * pages_.row_stride() + page] : slot(sequence);
}

int64_t KvCache::unlike_sequences() const {
  const bool differ = has_own_lengths() || (new_starts_ && new_starts_->is_known());
  return differ ? problem_.params.sequences : smaller<int64_t>(problem_.params.sequences, 1);
}

void KvCache::check_slots() const {
  for (int64_t i = 0; slots_.is_known() && i < problem_.params.sequences; ++i) {
    if (slots_[i] >= 0 && slots_[i] < cache_.slots) continue;
    throw std::invalid_argument(join(
        "cache_batch_idx[", i, "] is ", slots_[i], ", but must be at least 0 and less than ",
        cache_.slots, ", the first dimension of ", pages_.is_given() ? "block_table" : "k_cache"));
  }
}

void KvCache::check_lengths() const {
  for (int64_t i = 0; i < unlike_sequences(); ++i) {
    if (length(i) >= 0 && length(i) <= cache_.capacity - new_keys(i)) continue;
    const std::string room =
        join("room for ", cache_.capacity, " keys a sequence",
             pages_.is_given() && cache_.entries > 0
                 ? join(" (", pages_.array().sizes[1], " pages of ", problem_.k.rows(), ")")
                 : "");
    if (!knows_lengths()) {
      throw std::invalid_argument(join("k_new has ", new_keys(i), " keys for sequence ", i,
                                       ", but the cache has only ", room));
    }
    throw std::invalid_argument(join(
        "cache_lengths", has_own_lengths() ? join("[", i, "]") : "", " is ", length(i),
        length(i) < 0     ? ", but must be 0 or more"
        : new_keys(i) > 0 ? join(" and k_new adds ", new_keys(i), ", but the cache has only ", room)
                          : ", but the cache has only " + room));
  }
}

void KvCache::check_pages() const {
  if (!pages_.is_known() || !knows_slots() || cache_.capacity == 0) return;
  for (int64_t i = 0; i < problem_.params.sequences; ++i) {
    const int64_t used = ceil_div<int64_t>(length(i) + new_keys(i), problem_.k.rows());
    for (int64_t page = 0; page < used; ++page) {
      if (entry(i, page) >= 0 && entry(i, page) < cache_.entries) continue;
      throw std::invalid_argument(join("block_table[", slot(i), ", ", page, "] is ", entry(i, page),
                                       ", but sequence ", i, " uses that page, so it must be at ",
                                       "least 0 and less than the ", cache_.entries,
                                       " pages of k_cache"));
    }
  }
}

void KvCache::check_appends() const {
  const bool may_meet = pages_.is_given() ? pages_.is_known() : slots_.is_given();
  if (cache_.new_keys == 0 || !may_meet || !knows_slots() || !knows_lengths()) return;
  struct Run {
    int64_t entry, first, end, sequence;
  };
  std::vector<Run> runs;
  const int64_t page_size = problem_.k.rows();
  for (int64_t i = 0; i < problem_.params.sequences; ++i) {
    for (int64_t key = length(i), end = key + new_keys(i); key < end;) {
      const int64_t first = key % page_size, count = smaller(page_size - first, end - key);
      runs.push_back({entry(i, key / page_size), first, first + count, i});
      key += count;
    }
  }
  std::sort(runs.begin(), runs.end(), [](const Run& one, const Run& other) {
    return one.entry != other.entry ? one.entry < other.entry : one.first < other.first;
  });
  for (size_t r = 1; r < runs.size(); ++r) {
    const Run &before = runs[r - 1], &run = runs[r];
    if (run.entry != before.entry || run.first >= before.end) continue;
    throw std::invalid_argument(
        join(pages_.is_given() ? "block_table" : "cache_batch_idx", " sends new keys of sequence ",
             smaller(before.sequence, run.sequence), " and of sequence ",
             larger(before.sequence, run.sequence), " to position ", run.first, " of k_cache[",
             run.entry, "], but each needs its own place"));
  }
}

int32_t KvCache::longest_keys() const {
  if (!knows_lengths() || !knows_new_keys()) return 0;
  int64_t most = 0;
  for (int64_t i = 0; i < unlike_sequences(); ++i) most = larger(most, length(i) + new_keys(i));
  return static_cast<int32_t>(most);
}

}  // namespace ckt::python
