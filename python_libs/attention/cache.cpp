#include "cache.hpp"

#include "ckt/host/errors.hpp"

namespace ckt::python {
namespace {

// Whether both are given. One alone is an error.
bool are_given(const char* name, nb::handle one, const char* other_name, nb::handle other) {
  if (one.is_none() == other.is_none()) return !one.is_none();
  if (other.is_none()) std::swap(name, other_name);
  throw std::invalid_argument(join(name, " is None, but must be given with ", other_name));
}

}  // namespace

KvCache::KvCache(Inputs& inputs, const CacheArguments& given, AttentionProblem& problem,
                 AttentionCacheParams& params)
    : problem_(problem), params_(params), cache_(params.attention.cache) {
  read_slots(inputs, given);
  read_new_keys(inputs, given);
  read_lengths(inputs, given.cache_lengths);
  check_slots();
  check_lengths();
  check_pages();
  check_appends();
  cache_.length = static_cast<int32_t>(common_length_);
  problem.reach.keys = longest_keys();
  read_rotary(inputs, given);
  problem.options.schedule = read_splits(given.num_splits);
}

void KvCache::read_slots(Inputs& inputs, const CacheArguments& given) {
  const Tensor& k = problem_.k;
  const int64_t sequences = problem_.params.sequences;
  cache_.entries = cache_.slots = k.entries();
  int64_t pages = 1;
  pages_.read(inputs, "block_table", given.block_table);
  if (pages_.is_given()) {
    if (pages_.array().rank != 2) refuse_shape(pages_.array(), "must be (batch, pages)");
    cache_.slots = pages_.array().sizes[0];
    pages = smaller<int64_t>(pages_.array().sizes[1], kMaxPositions);
  }
  if (cache_.entries > 0 && cache_.slots > 0) {
    cache_.capacity = static_cast<int32_t>(smaller<int64_t>(pages * k.rows(), kMaxPositions));
  }

  slots_.read(inputs, "cache_batch_idx", given.cache_batch_idx);
  if (slots_.is_given()) return slots_.require_one_each(sequences);
  if (cache_.slots == sequences) return;
  refuse_shape(pages_.is_given() ? pages_.array() : k,
               join("without cache_batch_idx its first dimension must be the number of sequences, ",
                    sequences));
}

void KvCache::read_new_keys(Inputs& inputs, const CacheArguments& given) {
  const nb::handle starts = problem_.given.cu_seqlens_k;
  if (!are_given("k_new", given.k_new, "v_new", given.v_new)) {
    if (starts.is_none()) return;
    throw std::invalid_argument(
        "k_new is None, but must be given with cu_seqlens_k, which divides the new keys");
  }
  const Tensor& q = problem_.q;
  const auto read = [&](Tensor& tensor, const char* name, nb::handle object, const Tensor& cache) {
    inputs.read(tensor, name, object);
    require_one_type(cache, tensor);
    tensor.lay_out(*q.layout);
    require_one_size(tensor, q, &Axes::entry);
    require_one_size(tensor, cache, &Axes::head);
    require_one_size(tensor, cache, &Axes::column);
  };
  read(k_new_, "k_new", given.k_new, problem_.k);
  read(v_new_, "v_new", given.v_new, problem_.v);
  require_one_size(v_new_, k_new_, &Axes::row);
  cache_.new_keys = k_new_.rows();

  if (!starts.is_none()) {
    problem_.key_starts.read(inputs, "cu_seqlens_k", starts, k_new_.name, k_new_.rows());
    require_one_count(problem_.key_starts, problem_.query_starts);
    new_starts_ = &problem_.key_starts;
  } else if (problem_.query_starts.is_given()) {
    if (k_new_.rows() != q.rows()) {
      refuse_shape(k_new_, join("without cu_seqlens_k it must have q's ", q.rows(), " tokens"));
    }
    new_starts_ = &problem_.query_starts;
  }
}

void KvCache::read_lengths(Inputs& inputs, nb::handle object) {
  if (object.is_none() || is_number(object)) {
    if (!is_integer(object)) {
      throw TypeError(must_be("cache_lengths", object, "an integer, or one for each sequence"));
    }
    common_length_ = read_integer("cache_lengths", object);
    return;
  }
  lengths_.read(inputs, "cache_lengths", object);
  if (lengths_.array().rank != 0) lengths_.require_one_each(problem_.params.sequences);
}

void KvCache::read_rotary(Inputs& inputs, const CacheArguments& given) {
  Rotary& rotary = params_.rotary;
  rotary.interleaved = read_flag("rotary_interleaved", given.rotary_interleaved);
  if (!are_given("rotary_cos", given.rotary_cos, "rotary_sin", given.rotary_sin)) return;
  inputs.read(cos_, "rotary_cos", given.rotary_cos);
  inputs.read(sin_, "rotary_sin", given.rotary_sin);
  require_one_type(cos_, sin_);
  const int32_t most_pairs = problem_.q.columns() / 2;
  if (cos_.rank != 2 || cos_.sizes[1] > most_pairs) {
    refuse_shape(cos_, join("must be (positions, pairs), with at most ", most_pairs,
                            " pairs for a head size of ", problem_.q.columns()));
  }
  if (sin_.rank != 2 || sin_.sizes[0] != cos_.sizes[0] || sin_.sizes[1] != cos_.sizes[1]) {
    refuse_shape(sin_, "must have that of rotary_cos, " + describe_shape(cos_.shape()));
  }
  if (const int32_t needed = larger(problem_.reach.keys, 1); cos_.sizes[0] < needed) {
    refuse_shape(cos_, join("must have a row for each of ", needed, " positions"));
  }
  rotary.positions = static_cast<int32_t>(smaller<int64_t>(cos_.sizes[0], kMaxPositions));
  rotary.pairs = static_cast<int32_t>(cos_.sizes[1]);
}

void KvCache::point_at_arrays(Uploads& uploads) {
  cache_.lengths = lengths_.ref(uploads);
  cache_.slot_of_sequence = slots_.ref(uploads);
  cache_.pages = pages_.ref(uploads);
  if (cache_.pages.data) {
    cache_.pages_slot_stride = pages_.row_stride();
  } else {
    cache_.slots = cache_.entries;
  }
  if (appends()) {
    params_.k_new = k_new_.ref();
    params_.v_new = v_new_.ref();
  }
  if (new_starts_ == &problem_.query_starts) {
    params_.attention.key_starts = params_.attention.query_starts;
  }
  if (params_.rotary.pairs > 0) {
    params_.rotary.cos = ref_of(cos_, {0, 0, 2, 1});
    params_.rotary.sin = ref_of(sin_, {0, 0, 2, 1});
  }
}

}  // namespace ckt::python
