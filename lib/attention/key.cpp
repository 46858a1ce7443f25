#include "key.hpp"

#include "ckt/host/key_text.hpp"
#include "ckt/host/strided_array.hpp"

namespace ckt::attention_detail {
namespace {

// Where queries and keys are as many, the two diagonals are one.
bool is_top_left(const Request& request) {
  const AttentionParams& p = request.problem;
  return !p.bottom_right && (request.cached || p.is_packed() || p.queries != p.keys);
}

void add_lengths(KeyText& key, const Request& request) {
  const AttentionParams& p = request.problem;
  if (p.is_packed()) key.add(" packed=1");
  if (request.longest_queries() < p.queries) key.add(" max_seqlen_q=", request.longest_queries());
  if (request.longest_keys() < request.most_keys()) {
    key.add(" max_seqlen_k=", request.longest_keys());
  }
}

void add_scores(KeyText& key, const Request& request) {
  const AttentionParams& p = request.problem;
  if (p.right == 0) key.add(" causal=", is_top_left(request) ? "top_left" : "bottom_right");
  if (p.left < kMaxPositions) key.add(" window_left=", p.left);
  if (p.right != 0 && p.right < kMaxPositions) key.add(" window_right=", p.right);
  if (p.bias.values.data) {
    key.add(" bias=", p.bias.is_boolean ? "bool" : name_of(p.bias.values.dtype));
  }
  if (p.slopes.data) key.add(" alibi=1");
  if (p.softcap != 0) key.add(" softcap=1");
  if (p.sinks.data) key.add(" sinks=1");
  if (p.dropout.threshold) key.add(" dropout=1");
  if (!(p.scale > 0)) key.add(" negative_scale=1");
  if (request.has_row_descale()) key.add(" descale=row");
}

}  // namespace

std::string key_of(const Request& request) {
  const AttentionParams& p = request.problem;
  KeyText key;
  key.add(name_of(request.op), " ", p.sequences, "x", p.heads, "x", p.queries, "x",
          request.most_keys(), "x", p.head_size, " ", name_of(p.q.dtype));
  if (p.kv_heads != p.heads) key.add(" heads_kv=", p.kv_heads);
  if (p.v_head_size != p.head_size) key.add(" head_dim_v=", p.v_head_size);
  add_lengths(key, request);
  add_scores(key, request);
  if (request.cached) {
    if (p.cache.pages.data) key.add(" page_size=", p.keys);
    if (p.cache.new_keys) key.add(" new_keys=", p.cache.new_keys);
    if (request.cached->rotary.pairs) key.add(" rotary_dim=", 2 * request.cached->rotary.pairs);
  }
  if (request.backward) {
    if (!request.backward->deterministic) key.add(" deterministic=0");
    if (request.backward->dbias.data) key.add(" dbias=1");
  }
  if (request.options.schedule.kind != Schedule::Kind::automatic) {
    key.add(" schedule=", name_of(request.options.schedule));
  }
  return key.take();
}

bool has_exact_key(const Request& request) {
  const AttentionParams& p = request.problem;
  return !is_top_left(request) || p.right == 0 || !request.is_masked();
}

}  // namespace ckt::attention_detail
