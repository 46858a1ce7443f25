#include "call.hpp"

#include <cmath>

namespace ckt::dispatcher::detail {
namespace {

using Role = Arguments::Role;

// (tokens, heads, dim) becomes (1, heads, tokens, dim).
Tensor heads_first(const Tensor& tensor) {
  return tensor.rank() == 3 ? tensor.unsqueezed().permuted({0, 2, 1, 3}) : tensor;
}

TensorRef ref_of(const Tensor& tensor) {
  return {tensor.data(),
          stride_from_end(tensor, 4),
          stride_from_end(tensor, 3),
          stride_from_end(tensor, 2),
          stride_from_end(tensor, 1),
          tensor.dtype()};
}

// Of q, k, v and their like, whose single column counts as adjacent.
TensorRef rows_of(const Tensor& tensor) {
  TensorRef ref = ref_of(tensor);
  if (size_from_end(tensor, 1) == 1) ref.column_stride = 1;
  return ref;
}

IndexRef indices_of(const Tensor& tensor) {
  if (tensor.elements() == 0) return {};
  return {tensor.data(), tensor.strides().back(), tensor.dtype() == DType::int64};
}

HeadValues head_values_of(const Tensor& tensor) {
  if (tensor.elements() == 0) return {};
  return {tensor.data(), stride_from_end(tensor, 2), stride_from_end(tensor, 1), tensor.dtype()};
}

Shape with_head_size(const Tensor& tensor, int64_t head_size) {
  Shape shape = tensor.shape();
  shape.back() = head_size;
  return shape;
}

void require_form(const char* name, const Tensor& tensor, bool is_packed) {
  if (tensor.rank() != (is_packed ? 3 : 4)) {
    refuse_shape(name, tensor,
                 is_packed ? "be (tokens, heads, dim)" : "be (batch, heads, sequence, dim)");
  }
  if (tensor.size(-1) < 1 || tensor.size(-1) > kMaxHeadSize) {
    refuse_shape(name, tensor, join("have a head size from 1 to ", kMaxHeadSize));
  }
  if (tensor.size(-2) > kMaxPositions || tensor.size(-3) > kMaxPositions) {
    refuse_shape(name, tensor, join("have at most ", kMaxPositions, " positions and heads"));
  }
}

void require_that(bool holds, const char* name, double value, const char* needed) {
  if (!holds) throw std::invalid_argument(join(name, " is ", value, ", but must be ", needed));
}

// Whether both are given. One alone is an error.
bool are_given(const char* name, const Tensor& one, const char* other_name, const Tensor& other) {
  if (!one == !other) return !!one;
  if (one) std::swap(name, other_name);
  throw std::invalid_argument(join(name, " is absent, but must be given with ", other_name));
}

int32_t size_32(const Tensor& tensor, int dimension) {
  return static_cast<int32_t>(smaller<int64_t>(tensor.size(dimension), kMaxPositions));
}

}  // namespace

AttentionCall::AttentionCall(const Attention& attention) : op_(Op::forward), given_(attention) {
  read_tensors(Role::input, Role::result);
  read_options();
  arguments.check();
}

AttentionCall::AttentionCall(const AttentionBackward& backward)
    : op_(Op::backward), given_(backward.forward), backward_(backward) {
  const Attention& forward = backward.forward;
  if (!forward.lse) throw std::invalid_argument("lse is absent, but the backward pass needs it");
  read_tensors(Role::input, Role::input);
  read_options();
  AttentionBackwardParams& p = backward_params_;
  p.forward = params_;
  p.deterministic = backward.deterministic;
  const auto read = [&](const char* name, Tensor& tensor, const Tensor& like, Role role) {
    arguments.add(name, tensor, {like.dtype()}, role);
    require_shape(name, tensor, like.shape());
    tensor = heads_first(tensor);
    return rows_of(tensor);
  };
  p.dout = read("dout", backward_.dout, forward.out, Role::input);
  p.dq = read("dq", backward_.dq, forward.q, Role::result);
  p.dk = read("dk", backward_.dk, forward.k, Role::result);
  p.dv = read("dv", backward_.dv, forward.v, Role::result);
  if (const Tensor& dbias = backward.dbias) {
    if (!forward.bias || forward.bias.dtype() == DType::boolean) {
      throw std::invalid_argument("dbias is given, but needs a bias that is no mask");
    }
    arguments.add("dbias", dbias, {forward.bias.dtype()}, Role::result);
    require_shape("dbias", dbias, forward.bias.shape());
    if (dbias.elements() > 0) p.dbias = ref_of(dbias);
    for (int d = 0; d < 4; ++d) p.dbias_sizes[d] = size_from_end(dbias, 4 - d);
  }
  if (const Tensor& dsinks = backward.dsinks) {
    if (!forward.sinks) throw std::invalid_argument("dsinks is given, but needs sinks");
    arguments.add("dsinks", dsinks, {forward.sinks.dtype()}, Role::result);
    require_shape("dsinks", dsinks, forward.sinks.shape());
    if (dsinks.size(0) > 1) require_range("the stride of dsinks", dsinks.strides()[0], 1, 1);
    if (dsinks.elements() > 0) p.dsinks = dsinks.data();
  }
  arguments.check();
}

AttentionCall::AttentionCall(const AttentionKvCache& cached)
    : op_(Op::cache), given_(cached.attention), cached_(cached) {
  const bool appends = are_given("k_new", cached.k_new, "v_new", cached.v_new);
  read_tensors(appends ? Role::updated : Role::input, Role::result);
  read_cache();
  if (appends) read_new_keys();
  read_options();
  cache_params_.attention = params_;
  arguments.check();
}

void AttentionCall::read_tensors(Role of_keys, Role of_results) {
  Attention& a = given_;
  AttentionParams& p = params_;
  const DType dtype = a.q.dtype();
  const bool is_packed = !!a.cu_seqlens_q, has_cache = op_ == Op::cache;
  if (!has_cache) are_given("cu_seqlens_q", a.cu_seqlens_q, "cu_seqlens_k", a.cu_seqlens_k);
  if (has_cache && a.cu_seqlens_k && !(is_packed && cached_.k_new)) {
    throw std::invalid_argument(
        "cu_seqlens_k is given, but with a cache it needs cu_seqlens_q, "
        "and new keys to divide");
  }
  arguments.add(
      "q", a.q,
      {DType::fp32, DType::fp16, DType::bf16, op_ == Op::backward ? DType::fp32 : DType::fp8});
  arguments.add("k", a.k, {dtype}, of_keys);
  arguments.add("v", a.v, {dtype}, of_keys);
  arguments.add("out", a.out, {dtype == DType::fp8 ? DType::bf16 : dtype}, of_results);
  require_form("q", a.q, is_packed);
  require_form("k", a.k, is_packed && !has_cache);
  require_form("v", a.v, is_packed && !has_cache);
  require_shape("k", a.k, with_head_size(a.k, a.q.size(-1)));
  require_shape("v", a.v, with_head_size(a.k, a.v.size(-1)));
  require_shape("out", a.out, with_head_size(a.q, a.v.size(-1)));
  if (!is_packed && !has_cache && a.k.size(0) != a.q.size(0)) {
    refuse_shape("k", a.k, join("have q's batch of ", a.q.size(0)));
  }
  const int64_t heads = a.q.size(1), kv_heads = a.k.size(1);
  if (kv_heads == 0 ? heads != 0 : heads % kv_heads != 0) {
    refuse_shape("k", a.k, join("have a number of heads that divides q's ", heads));
  }
  if (arguments.add_if_given("lse", a.lse, {DType::fp32}, of_results)) {
    require_shape("lse", a.lse,
                  is_packed ? Shape{heads, a.q.size(0)} : Shape{a.q.size(0), heads, a.q.size(2)});
    a.lse = (is_packed ? a.lse.unsqueezed() : a.lse).unsqueezed().permuted({1, 2, 3, 0});
  }
  for (Tensor* tensor : {&a.q, &a.k, &a.v, &a.out}) *tensor = heads_first(*tensor);

  p = {.sequences = a.q.size(0),
       .heads = size_32(a.q, 1),
       .kv_heads = size_32(a.k, 1),
       .queries = size_32(a.q, 2),
       .keys = size_32(a.k, 2),
       .head_size = size_32(a.q, 3),
       .v_head_size = size_32(a.v, 3),
       .q = rows_of(a.q),
       .k = rows_of(a.k),
       .v = rows_of(a.v),
       .out = rows_of(a.out),
       .lse = ref_of(a.lse),
       .has_cache = has_cache};
  if (!arguments.add_if_given("cu_seqlens_q", a.cu_seqlens_q, kIndexTypes)) return;
  if (a.cu_seqlens_q.rank() != 1 || a.cu_seqlens_q.size(0) == 0) {
    refuse_shape("cu_seqlens_q", a.cu_seqlens_q, "be (sequences + 1,)");
  }
  p.sequences = a.cu_seqlens_q.size(0) - 1;
  p.query_starts = indices_of(a.cu_seqlens_q);
  if (!arguments.add_if_given("cu_seqlens_k", a.cu_seqlens_k, kIndexTypes)) return;
  require_shape("cu_seqlens_k", a.cu_seqlens_k, a.cu_seqlens_q.shape());
  p.key_starts = indices_of(a.cu_seqlens_k);
}

void AttentionCall::read_options() {
  const Attention& a = given_;
  AttentionParams& p = params_;
  p.scale = a.scale.value_or(static_cast<float>(1 / std::sqrt(p.head_size)));
  require_that(std::isfinite(p.scale), "scale", p.scale, "finite");
  p.softcap = a.softcap;
  require_that(a.softcap == 0 || (a.softcap >= 0x1p-126f && a.softcap <= 0x1p126f), "softcap",
               a.softcap, "from 2^-126 to 2^126, or else zero");

  const auto side = [](const char* name, int64_t distance) {
    require_range(name, distance, -1, INT64_MAX);
    return static_cast<int32_t>(distance < 0 || distance > kMaxPositions ? kMaxPositions
                                                                         : distance);
  };
  require_range("causal", static_cast<int>(a.causal), 0, 2);
  p.left = side("window_left", a.window_left);
  p.right = side("window_right", a.window_right);
  if (a.causal != Causal::none) p.right = 0;
  p.bottom_right = a.causal != Causal::top_left;

  require_that(a.dropout >= 0 && a.dropout <= 1, "dropout", a.dropout, "from 0 to 1");
  p.dropout = {static_cast<uint32_t>(smaller(a.dropout * 0x1p32, 0x1p32 - 1)),
               a.dropout == 1 ? 0 : static_cast<float>(1 / (1 - a.dropout)), a.seed, a.seed_offset};

  const auto descale = [&](const char* name, float value) {
    require_that(std::isfinite(value) && value >= 0, name, value, "finite and not negative");
    require_that(value == 1 || p.q.dtype == DType::fp8, name, value, "1 unless the type is fp8");
    return Descale{value};
  };
  p.descale_q = descale("descale_q", a.descale_q);
  p.descale_k = descale("descale_k", a.descale_k);
  p.descale_v = descale("descale_v", a.descale_v);

  require_range("num_splits", a.num_splits, 0, kMaxPositions);
  require_range("max_seqlen_q", a.max_seqlen_q, 0, INT32_MAX);
  require_range("max_seqlen_k", a.max_seqlen_k, 0, INT32_MAX);
  if (a.num_splits && op_ != Op::backward) options_.schedule = split_k(a.num_splits);
  if (p.is_packed()) options_.longest_queries = smaller(a.max_seqlen_q, p.queries);
  if (p.is_packed() || p.has_cache) {
    options_.longest_keys = smaller(a.max_seqlen_k, p.has_cache ? p.cache.capacity : p.keys);
  }
  read_score_tensors();
}

void AttentionCall::read_score_tensors() {
  using enum DType;
  const Attention& a = given_;
  AttentionParams& p = params_;
  const bool is_fp8 = p.q.dtype == fp8;
  if (arguments.add_if_given("bias", a.bias,
                             {fp32, is_fp8 ? fp16 : p.q.dtype, is_fp8 ? bf16 : fp32, boolean})) {
    // Where lengths are in the device's memory, kernels stop at the bias's last row and column.
    const int64_t queries = size_from_end(a.bias, 2), keys = size_from_end(a.bias, 1);
    require_broadcast("bias", a.bias,
                      {p.sequences, p.heads, p.is_packed() ? queries : p.queries,
                       p.is_packed() || p.has_cache ? keys : p.keys});
    const auto last = [](int64_t size) {
      return static_cast<int32_t>(smaller<int64_t>(size, kMaxPositions) - 1);
    };
    if (a.bias.elements() > 0) {
      p.bias = {ref_of(a.bias), a.bias.dtype() == boolean, last(queries), last(keys)};
    }
    if (p.bias.is_boolean) p.bias.values.dtype = int8;
  }
  if (arguments.add_if_given("alibi_slopes", a.alibi_slopes, kWideFloats)) {
    require_shape("alibi_slopes", a.alibi_slopes,
                  a.alibi_slopes.rank() == 2 ? Shape{p.sequences, p.heads} : Shape{p.heads});
    p.slopes = head_values_of(a.alibi_slopes);
  }
  if (arguments.add_if_given("sinks", a.sinks, kWideFloats)) {
    require_shape("sinks", a.sinks, {p.heads});
    p.sinks = head_values_of(a.sinks);
  }
}

void AttentionCall::read_cache() {
  const AttentionKvCache& c = cached_;
  Cache& cache = params_.cache;
  const int64_t sequences = params_.sequences;
  arguments.add("cache_lengths", c.cache_lengths, kIndexTypes);
  require_shape("cache_lengths", c.cache_lengths, {sequences});
  cache.lengths = indices_of(c.cache_lengths);
  cache.entries = cache.slots = given_.k.size(0);
  int64_t pages = 1;
  if (arguments.add_if_given("block_table", c.block_table, kIndexTypes)) {
    if (c.block_table.rank() != 2) refuse_shape("block_table", c.block_table, "be (slots, pages)");
    cache.slots = c.block_table.size(0);
    pages = size_32(c.block_table, 1);
    cache.pages = indices_of(c.block_table);
    cache.pages_slot_stride = c.block_table.strides()[0];
  }
  if (cache.entries > 0 && cache.slots > 0) {
    cache.capacity = static_cast<int32_t>(smaller<int64_t>(pages * params_.keys, kMaxPositions));
  }
  if (arguments.add_if_given("cache_batch_idx", c.cache_batch_idx, kIndexTypes)) {
    require_shape("cache_batch_idx", c.cache_batch_idx, {sequences});
    cache.slot_of_sequence = indices_of(c.cache_batch_idx);
  } else if (cache.slots != sequences) {
    refuse_shape(c.block_table ? "block_table" : "k", c.block_table ? c.block_table : given_.k,
                 join("have a slot for each of ", sequences, " sequences, or cache_batch_idx"));
  }
  if (!cache.pages.data) cache.slots = cache.entries;

  if (!are_given("rotary_cos", c.rotary_cos, "rotary_sin", c.rotary_sin)) return;
  arguments.add("rotary_cos", c.rotary_cos, kWideFloats);
  arguments.add("rotary_sin", c.rotary_sin, {c.rotary_cos.dtype()});
  const int32_t most_pairs = params_.head_size / 2;
  if (c.rotary_cos.rank() != 2 || c.rotary_cos.size(0) == 0 || c.rotary_cos.size(1) > most_pairs) {
    refuse_shape("rotary_cos", c.rotary_cos,
                 join("be (positions, pairs), with a position and at most ", most_pairs, " pairs"));
  }
  require_shape("rotary_sin", c.rotary_sin, c.rotary_cos.shape());
  if (c.rotary_cos.size(1) == 0) return;
  cache_params_.rotary = {ref_of(c.rotary_cos), ref_of(c.rotary_sin), size_32(c.rotary_cos, 1),
                          size_32(c.rotary_cos, 0), c.rotary_interleaved};
}

void AttentionCall::read_new_keys() {
  AttentionParams& p = params_;
  Tensor &k_new = cached_.k_new, &v_new = cached_.v_new;
  arguments.add("k_new", k_new, {p.q.dtype});
  arguments.add("v_new", v_new, {p.q.dtype});
  require_form("k_new", k_new, p.is_packed());
  require_shape("k_new", k_new,
                p.is_packed() ? Shape{given_.cu_seqlens_k ? k_new.size(0) : p.queries, p.kv_heads,
                                      p.head_size}
                              : Shape{p.sequences, p.kv_heads, k_new.size(2), p.head_size});
  require_shape("v_new", v_new, with_head_size(k_new, p.v_head_size));
  k_new = heads_first(k_new);
  v_new = heads_first(v_new);
  p.cache.new_keys = size_32(k_new, 2);
  if (!given_.cu_seqlens_k) {
    given_.cu_seqlens_k = given_.cu_seqlens_q;
    p.key_starts = p.query_starts;
  }
  if (p.cache.new_keys == 0) return;
  cache_params_.k_new = rows_of(k_new);
  cache_params_.v_new = rows_of(v_new);
}

Problem AttentionCall::problem() const {
  const AttentionParams& p = params_;
  const int64_t shares = p.is_packed() ? larger<int64_t>(p.sequences, 1) : 1;
  const int64_t queries = ceil_div<int64_t>(p.queries, shares);
  const int64_t keys = !p.has_cache            ? ceil_div<int64_t>(p.keys, shares)
                       : options_.longest_keys ? options_.longest_keys
                                               : p.cache.capacity;
  // The backward pass has five products.
  const int depth =
      op_ == Op::backward ? 3 * p.head_size + 2 * p.v_head_size : p.head_size + p.v_head_size;
  const std::string key = visit([&](auto& params) { return attention_key(params, options_); });
  return {key.substr(0, key.find(' ')),
          key,
          p.q.dtype,
          queries,
          keys,
          p.head_size,
          p.sequences * p.heads,
          2.0 * p.tokens() * p.heads * keys * depth,
          arguments.bytes()};
}

ckt::Explanation AttentionCall::explain(const Site& site, const Policy& policy) const {
  return visit(
      [&](auto& params) { return explain_attention(site, params, with(options_, policy)); });
}

void AttentionCall::run(ckt::Device& device, Stream stream, const Policy& policy,
                        const ckt::Kernel* kernel) const {
  visit([&](auto& params) { attention(device, params, stream, with(options_, policy, kernel)); });
}

std::shared_ptr<const Call> make_call(const Attention& attention) {
  return std::make_shared<AttentionCall>(attention);
}
std::shared_ptr<const Call> make_call(const AttentionBackward& backward) {
  return std::make_shared<AttentionCall>(backward);
}
std::shared_ptr<const Call> make_call(const AttentionKvCache& cached) {
  return std::make_shared<AttentionCall>(cached);
}

}  // namespace ckt::dispatcher::detail
