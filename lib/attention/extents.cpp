#include "extents.hpp"

#include "tensors.hpp"

namespace ckt::attention_detail {
namespace {

void note(Launches& launches, const char* name, const TensorRef& tensor, const Shape& shape,
          bool writable = false) {
  launches.note(extent_of(name, tensor, shape, writable));
}

void note(Launches& launches, const char* name, const IndexRef& indices, int64_t count,
          int64_t lines = 1, int64_t pitch = 0) {
  launches.note({name,
                 indices.data,
                 indices.is_int64 ? 8 : 4,
                 false,
                 2,
                 {lines, count},
                 {pitch, indices.stride}});
}

void note_score_terms(Launches& launches, const AttentionParams& p) {
  // Packed padding has a sequence's number, even where there is none.
  const auto sequences = [&](int64_t stride) { return stride ? p.sequences : 1; };
  const BiasRef& bias = p.bias;
  note(launches, "bias", bias.values,
       {sequences(bias.values.entry_stride), p.heads, bias.last_query + 1, bias.last_key + 1});
  for (const auto& [name, of] : {std::pair("alibi_slopes", p.slopes), {"sinks", p.sinks}}) {
    launches.note({name,
                   of.data,
                   size_of(of.dtype),
                   false,
                   2,
                   {sequences(of.sequence_stride), p.heads},
                   {of.sequence_stride, of.head_stride}});
  }
  note(launches, "seed", IndexRef{p.dropout.state, p.dropout.state_stride, 1}, 2);
  const auto note_descale = [&](const Descale& descale, Shape shape) {
    shape.rows = ceil_div(shape.rows, int64_t{1} << descale.row_shift);
    note(launches, "descale", descale.factors, shape);
  };
  note_descale(p.descale_q, shape_of_q(p, 1));
  note_descale(p.descale_k, shape_of_k(p, 1));
  note_descale(p.descale_v, shape_of_k(p, 1));
}

void note_cache(Launches& launches, const AttentionCacheParams& params) {
  const AttentionParams& p = params.attention;
  const Cache& cache = p.cache;
  note(launches, "cache_lengths", cache.lengths, p.sequences);
  note(launches, "cache_batch_idx", cache.slot_of_sequence, p.sequences);
  note(launches, "block_table", cache.pages, ceil_div(cache.capacity, larger(p.keys, 1)),
       cache.slots, cache.pages_slot_stride);
  note(launches, "k_new", params.k_new, shape_of_new(p, p.head_size));
  note(launches, "v_new", params.v_new, shape_of_new(p, p.v_head_size));
  const Rotary& rotary = params.rotary;
  note(launches, "rotary_cos", rotary.cos, {1, 1, rotary.positions, rotary.pairs});
  note(launches, "rotary_sin", rotary.sin, {1, 1, rotary.positions, rotary.pairs});
}

void note_gradients(Launches& launches, const AttentionBackwardParams& params) {
  const AttentionParams& p = params.forward;
  note(launches, "dout", params.dout, shape_of_out(p));
  note(launches, "dq", params.dq, shape_of_q(p), true);
  note(launches, "dk", params.dk, shape_of_k(p), true);
  note(launches, "dv", params.dv, shape_of_v(p), true);
  const int64_t* sizes = params.dbias_sizes;
  note(launches, "dbias", params.dbias, {sizes[0], sizes[1], sizes[2], sizes[3]}, true);
  launches.note({"dsinks", params.dsinks, size_of(p.sinks.dtype), true, 1, {p.heads}, {1}});
}

}  // namespace

void note_extents(Launches& launches, const Request& request) {
  if (!launches.is_checked()) return;
  const AttentionParams& p = request.problem;
  const bool appends = request.cached && p.cache.new_keys;
  note(launches, "q", p.q, shape_of_q(p));
  note(launches, "k", p.k, shape_of_k(p), appends);
  note(launches, "v", p.v, shape_of_v(p), appends);
  note(launches, "out", p.out, shape_of_out(p), !request.backward);
  note(launches, "lse", p.lse, shape_of_q(p, 1), !request.backward);
  note(launches, "cu_seqlens_q", p.query_starts, p.sequences + 1);
  note(launches, "cu_seqlens_k", p.key_starts, p.sequences + 1);
  note_score_terms(launches, p);
  if (request.cached) note_cache(launches, *request.cached);
  if (request.backward) note_gradients(launches, *request.backward);
}

}  // namespace ckt::attention_detail
