#include "signature.hpp"

namespace ckt::attention_detail {

Signature signature_of(uint64_t owner, const Request& request) {
  const AttentionParams& p = request.problem;
  Signature signature = {};
  auto word = signature.begin();
  const auto put = [&](auto... values) { ((*word++ = static_cast<uint64_t>(values)), ...); };
  const auto put_pair = [&](uint32_t one, uint32_t other) { put(uint64_t{one} << 32 | other); };
  const auto put_flags = [&](auto... flags) {
    uint64_t packed = 0;
    ((packed = packed << 1 | static_cast<bool>(flags)), ...);
    put(packed);
  };
  const auto put_tensors = [&](const auto&... tensors) {
    const auto skew = [](const void* data) {
      return data ? static_cast<uint32_t>(reinterpret_cast<uintptr_t>(data) % kVectorBytes) : ~0u;
    };
    (put(tensors.entry_stride, tensors.head_stride, tensors.row_stride, tensors.column_stride),
     ...);
    (put_pair(skew(tensors.data), static_cast<uint32_t>(tensors.dtype)), ...);
  };
  const Schedule& schedule = request.options.schedule;
  put(owner, request.op, p.sequences, p.cache.entries);
  put_pair(p.heads, p.kv_heads);
  put_pair(p.queries, p.keys);
  put_pair(p.head_size, p.v_head_size);
  put_pair(p.left, p.right);
  put_pair(request.options.longest_queries, request.longest_keys());
  put_pair(request.most_keys(), p.cache.new_keys);
  put_pair(static_cast<uint32_t>(schedule.kind), schedule.splits);
  put_flags(schedule.persistent, p.query_starts.data, p.key_starts.data, p.cache.lengths.data,
            p.cache.pages.data, p.lse.data, p.bottom_right, p.scale > 0, p.softcap,
            p.bias.values.data, p.bias.is_boolean, p.slopes.data, p.sinks.data,
            p.dropout.threshold);
  put_tensors(p.q, p.k, p.v, p.out);
  if (const AttentionBackwardParams* backward = request.backward) {
    put_tensors(backward->dout, backward->dq, backward->dk, backward->dv);
    put_flags(backward->deterministic, backward->dbias.data, backward->dsinks);
  } else {
    put_tensors(p.descale_q.factors, p.descale_k.factors, p.descale_v.factors);
    put(request.cached ? request.cached->rotary.pairs : 0);
  }
  return signature;
}

}  // namespace ckt::attention_detail
