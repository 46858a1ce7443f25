#include "cache.hpp"
#include "operations.hpp"

namespace ckt::python {
namespace {

struct KvCacheArguments {
  nb::handle q, k_cache, v_cache;
  CacheArguments cache;
  AttentionArguments shared;
  nb::handle out;
  Whereabouts where;
};

void claim_for_appending(Array& cache, const Inputs& inputs) {
  claim_for_writing(cache);
  for (const Array* other : inputs.all()) {
    if (other != &cache) refuse_overlap(cache, *other);
  }
}

template <bool kReadsHostValues>
nb::object kvcache_call(const KvCacheArguments& given) {
  AttentionCacheParams params;
  params.attention.has_cache = 1;
  AttentionProblem problem(given.shared, params.attention, kForwardTypes);
  Call call(problem.q, "q", given.q, given.where.device, given.where.stream);
  Inputs inputs(call, kReadsHostValues);
  inputs.add(problem.q);
  call.read(problem.k, "k_cache", given.k_cache);
  call.read(problem.v, "v_cache", given.v_cache);
  problem.read_sizes(inputs);
  KvCache cache(inputs, given.cache, problem, params);
  problem.read_options(inputs, given.where, "attention_kvcache");

  Array* const halves[] = {&problem.k, &problem.v};
  for (Array* half : halves) cache.appends() ? inputs.add_unplaced(*half) : inputs.add(*half);
  const auto updated = std::span(halves).first(cache.appends() ? 2 : 0);
  for (Array* half : updated) claim_for_appending(*half, inputs);
  problem.prepare_results(inputs, given.out);
  inputs.place();
  for (Array* half : updated) call.place_updated(*half);
  call.run([&] {
    Uploads uploads(call.device(), call.stream());
    problem.point_at_arrays(uploads);
    cache.point_at_arrays(uploads);
    attention(call.device(), params, call.stream(), problem.options);
  });
  for (Array* half : updated) call.deliver(*half);
  return problem.deliver(call);
}

constexpr const char* kKvCacheDoc =
    R"(Appends any new keys and values to a cache, and attends to it.

k_cache and v_cache follow `layout`, with a slot for each sequence. cache_lengths, one integer or one
for each sequence, counts the keys that are there before the call, and is not changed. What lies
beyond a sequence's keys never reaches its result.

Lengths, tables and indices on the host are lists or integer arrays, and are checked. On the GPU they
are int32 or int64, and only kernels read them, so they may change between a graph's replays.

k_new, v_new: in q's layout. They are written after each sequence's keys.
block_table: (batch, pages). The cache's first dimension then counts pages, and its sequence
    dimension is the page size. Entries that no key uses may hold anything.
rotary_cos, rotary_sin: (positions, pairs). They turn the first 2 * pairs columns of the new keys,
    and of q, whose last row is at the position of its sequence's last key.
rotary_interleaved: pairs are columns (2i, 2i + 1), and not (i, i + pairs).
num_splits: the most parts into which a sequence's keys are cut. None or 0 lets the cost model choose.
cache_batch_idx: each sequence's slot of the cache, or its row of block_table.
cu_seqlens_q: q and the result are packed as (tokens, heads, dim), and so are k_new and v_new.
cu_seqlens_k: divides k_new and v_new, if cu_seqlens_q does not.

The other keywords are those of attention. causal=True is "bottom_right".)";

template <bool kReadsHostValues>
void define_kvcache(nb::module_& module, const char* name, const char* doc) {
  Operation::define<kvcache_call<kReadsHostValues>>(
      module, name, {"q", "k_cache", "v_cache", "cache_lengths"},
      attention_keywords({{"k_new"},
                          {"v_new"},
                          {"block_table"},
                          {"rotary_cos"},
                          {"rotary_sin"},
                          {"rotary_interleaved", nb::bool_(false)},
                          {"num_splits"},
                          {"cache_batch_idx"}}),
      doc);
}

}  // namespace

void define_attention_kvcache(nb::module_& module) {
  define_kvcache<true>(module, "attention_kvcache", kKvCacheDoc);
  define_kvcache<false>(module, "attention_kvcache_unchecked", kUncheckedDoc);
}

}  // namespace ckt::python
