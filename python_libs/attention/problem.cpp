#include "problem.hpp"

#include "ckt/host/errors.hpp"
#include "selection.hpp"

namespace ckt::python {

AttentionProblem::AttentionProblem(const AttentionArguments& given, AttentionParams& params,
                                   TypeSet types)
    : given(given), params(params), q(types), k(types), v(types) {}

void AttentionProblem::require_matching_tensors() const {
  require_one_type(q, k);
  require_one_type(q, v);
  if (!params.has_cache) require_one_size(k, q, &Axes::entry);
  require_one_size(k, q, &Axes::column);
  for (const auto axis : {&Axes::entry, &Axes::head, &Axes::row}) require_one_size(v, k, axis);
  if (k.heads() == 0 ? q.heads() == 0 : q.heads() % k.heads() == 0) return;
  throw std::invalid_argument(join(k.name, " has ", k.heads(), " heads, which must divide q's ",
                                   q.heads(), ": ", k.name, " has shape ",
                                   describe_shape(k.shape()), ", and is ", k.layout->form));
}

void AttentionProblem::read_packing(Inputs& inputs) {
  query_starts.read(inputs, "cu_seqlens_q", given.cu_seqlens_q, q.name, q.rows());
  params.sequences = query_starts.sequences();
  reach = {.queries = query_starts.is_known() ? query_starts.longest() : 0};
  if (params.has_cache) return;
  key_starts.read(inputs, "cu_seqlens_k", given.cu_seqlens_k, k.name, k.rows());
  require_one_count(key_starts, query_starts);
  reach.keys = key_starts.is_known() ? key_starts.longest() : 0;
}

void AttentionProblem::read_sizes(Inputs& inputs) {
  const Layout& layout = read_layout(given.layout);
  const bool is_packed = !given.cu_seqlens_q.is_none();
  if (!is_packed && !given.cu_seqlens_k.is_none()) {
    throw std::invalid_argument("cu_seqlens_q is None, but must be given with cu_seqlens_k");
  }
  if (is_packed && !params.has_cache && given.cu_seqlens_k.is_none()) {
    throw std::invalid_argument("cu_seqlens_k is None, but must be given with cu_seqlens_q");
  }
  q.lay_out(is_packed ? kPacked : layout);
  k.lay_out(params.has_cache ? layout : *q.layout);
  v.lay_out(*k.layout);
  out.layout = q.layout;
  require_matching_tensors();

  params.sequences = q.entries();
  params.heads = q.heads();
  params.kv_heads = k.heads();
  params.queries = q.rows();
  params.keys = k.rows();
  params.head_size = q.columns();
  params.v_head_size = v.columns();
  reach = {q.rows(), k.rows(), !params.has_cache};
  if (is_packed) read_packing(inputs);
}

void AttentionProblem::read_options(Inputs& inputs, const Whereabouts& where, const char* op) {
  read_scalars(given, params);
  returns_lse_ = read_flag("return_lse", given.return_lse);
  read_flag("allow_tf32", where.allow_tf32);
  bias.read(inputs, given.bias, params, q.dtype, reach);
  slopes_.read(inputs, "alibi_slopes", given.alibi_slopes, params, true);
  sinks.read(inputs, "sinks", given.sinks, params, false);
  seed_.read(inputs, given.seed, params.dropout);
  descales_.read(inputs, given.descale, q, k, v);

  const int32_t queries = read_count("max_seqlen_q", given.max_seqlen_q, params.queries);
  const int32_t keys = read_count("max_seqlen_k", given.max_seqlen_k,
                                  params.has_cache ? params.cache.capacity : params.keys);
  if (query_starts.is_given()) options.longest_queries = reach.queries ? reach.queries : queries;
  if (!reach.is_exact) options.longest_keys = reach.keys ? reach.keys : keys;

  nb::handle kernel = where.kernel;
  options.policy = take_policy(kernel);
  if (kernel.is_none()) return;
  // The problem does not point at its arrays yet.
  const bool has_terms =
      params.has_score_terms() || !given.bias.is_none() || !given.alibi_slopes.is_none();
  options.kernel =
      inputs.call().kernel_by("native_attention_kernel", kernel, op, q.dtype,
                              nb::make_tuple(params.head_size, params.v_head_size, has_terms));
}

AttentionProblem::Shape AttentionProblem::out_shape() const {
  Shape shape{{}, static_cast<size_t>(q.rank)};
  for (int d = 0; d < q.rank; ++d) shape.sizes[d] = d + 1 < q.rank ? q.sizes[d] : v.columns();
  return shape;
}

AttentionProblem::Shape AttentionProblem::lse_shape() const {
  if (query_starts.is_given()) return {{q.heads(), q.rows()}, 2};
  return {{q.entries(), q.heads(), q.rows()}, 3};
}

void AttentionProblem::prepare_results(Inputs& inputs, nb::handle given_out) {
  Call& call = inputs.call();
  const DType type = q.dtype == DType::fp8 ? DType::bf16 : q.dtype;
  out.name = "out";
  if (given_out.is_none()) {
    call.allocate(out, out_shape(), type, &q);
  } else {
    call.prepare_result(out, given_out, out_shape(), type, inputs.all());
  }
  call.place({}, &out);
  if (!returns_lse_) return;
  lse.name = "lse";
  call.allocate(lse, lse_shape(), DType::fp32);
  call.place({}, &lse);
}

nb::object AttentionProblem::deliver(const Call& call) const {
  nb::object result = call.deliver(out);
  return returns_lse_ ? nb::make_tuple(result, call.deliver(lse)) : result;
}

void AttentionProblem::point_at_arrays(Uploads& uploads) {
  params.q = q.ref();
  params.k = k.ref();
  params.v = v.ref();
  params.out = out.ref();
  params.lse = ref_of(lse, {3, 2, 1, 0});
  params.query_starts = query_starts.ref(uploads);
  params.key_starts = key_starts.ref(uploads);
  params.bias = bias.ref();
  params.slopes = slopes_.ref(uploads);
  params.sinks = sinks.ref(uploads);
  seed_.point_at(params.dropout);
  descales_.point_at(params);
}

}  // namespace ckt::python
