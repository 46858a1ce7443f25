// Selection among attention kernels, for problems without data.
#include <nanobind/stl/string.h>

#include <variant>

#include "ckt/host/attention.hpp"
#include "ckt/host/strided_array.hpp"
#include "selection.hpp"

namespace ckt::python {
namespace {

namespace nb = nanobind;

// Stands for all data: selection asks only whether an array is present, and how it is aligned.
alignas(kVectorBytes) float placeholder;

// AttentionProblem has checked them.
struct Fields {
  const nb::dict& all;

  bool has(const char* name) const { return PyObject_IsTrue(all[name].ptr()); }
  int32_t count(const char* name) const { return has(name) ? nb::cast<int32_t>(all[name]) : 0; }
  std::string text(const char* name) const {
    return has(name) ? nb::cast<std::string>(all[name]) : "";
  }
};

TensorRef dense(int32_t heads, int32_t rows, int32_t columns, DType dtype, bool is_packed = false) {
  const int64_t width = columns;
  return {.data = &placeholder,
          .entry_stride =
              is_packed ? 0 : static_cast<int64_t>(smaller(1.0 * heads * rows * width, 0x1p56)),
          .head_stride = is_packed ? width : rows * width,
          .row_stride = is_packed ? heads * width : width,
          .column_stride = 1,
          .dtype = dtype};
}

void read_scores(const Fields& fields, AttentionParams& p) {
  if (fields.has("window")) {
    const auto side = [&](int index) {
      const auto distance = nb::cast<int32_t>(fields.all["window"][index]);
      return distance < 0 ? kMaxPositions : distance;
    };
    p.left = side(0);
    p.right = side(1);
  }
  if (fields.has("causal")) p.right = 0;
  p.bottom_right = fields.text("causal") != "top_left";
  if (const std::string bias = fields.text("bias"); !bias.empty()) {
    const int32_t keys = fields.count("seq_k");
    p.bias = {dense(0, 0, keys, bias == "bool" ? DType::int8 : dtype_named(bias)), bias == "bool",
              larger(p.queries - 1, 0), larger(keys - 1, 0)};
  }
  if (fields.has("alibi")) p.slopes = {&placeholder, 0, 1};
  if (fields.has("sinks")) p.sinks = {&placeholder, 0, 1};
  p.softcap = fields.has("softcap");
  p.dropout.threshold = fields.has("dropout");
  p.scale = fields.has("negative_scale") ? -1 : 1;
  if (fields.has("descale")) p.descale_k.factors = dense(p.kv_heads, p.keys, 1, DType::fp32);
}

// As a call with dense arrays would give them.
AttentionParams forward_params(const Fields& fields) {
  AttentionParams p{.sequences = fields.count("batch"),
                    .heads = fields.count("heads"),
                    .kv_heads = fields.count("heads_kv"),
                    .queries = fields.count("seq_q"),
                    .keys = fields.count(fields.has("page_size") ? "page_size" : "seq_k"),
                    .head_size = fields.count("head_dim"),
                    .v_head_size = fields.count("head_dim_v"),
                    .has_cache = fields.text("op") == "attention_kvcache"};
  const DType dtype = dtype_named(fields.text("dtype"));
  const bool is_packed = fields.has("packed"), has_packed_keys = is_packed && !p.has_cache;
  p.q = dense(p.heads, p.queries, p.head_size, dtype, is_packed);
  p.k = dense(p.kv_heads, p.keys, p.head_size, dtype, has_packed_keys);
  p.v = dense(p.kv_heads, p.keys, p.v_head_size, dtype, has_packed_keys);
  p.out = dense(p.heads, p.queries, p.v_head_size, dtype == DType::fp8 ? DType::bf16 : dtype,
                is_packed);
  if (is_packed) p.query_starts.data = &placeholder;
  if (has_packed_keys) p.key_starts.data = &placeholder;
  read_scores(fields, p);
  return p;
}

AttentionBackwardParams backward_params(const Fields& fields) {
  AttentionParams p = forward_params(fields);
  p.lse = dense(p.heads, p.queries, 1, DType::fp32);
  return {.forward = p,
          .dout = p.out,
          .dq = p.q,
          .dk = p.k,
          .dv = p.v,
          .dbias = fields.has("dbias") ? p.bias.values : TensorRef{},
          .dbias_sizes = {1, 1, p.queries, p.keys},
          .deterministic = fields.has("deterministic")};
}

AttentionCacheParams cache_params(const Fields& fields) {
  AttentionCacheParams params{forward_params(fields)};
  AttentionParams& p = params.attention;
  Cache& cache = p.cache;
  cache = {.entries = p.sequences,
           .slots = p.sequences,
           .capacity = fields.count("seq_k"),
           .lengths = {&placeholder},
           .new_keys = fields.count("new_keys")};
  if (fields.has("page_size")) {
    cache.pages.data = &placeholder;
    cache.pages_slot_stride = ceil_div(cache.capacity, p.keys);
    cache.entries *= cache.pages_slot_stride;
  }
  if (cache.new_keys) {
    params.k_new = dense(p.kv_heads, cache.new_keys, p.head_size, p.q.dtype, p.is_packed());
    params.v_new = dense(p.kv_heads, cache.new_keys, p.v_head_size, p.q.dtype, p.is_packed());
    p.key_starts = p.query_starts;
  }
  if (const int32_t pairs = fields.count("rotary_dim") / 2) {
    const TensorRef table = dense(0, 0, pairs, DType::fp32);
    params.rotary = {table, table, pairs, larger(cache.capacity, 1)};
  }
  return params;
}

class AttentionForm {
 public:
  explicit AttentionForm(const nb::dict& given) {
    const Fields fields{given};
    const std::string op = fields.text("op");
    if (op == "attention") params_ = forward_params(fields);
    if (op == "attention_backward") params_ = backward_params(fields);
    if (op == "attention_kvcache") params_ = cache_params(fields);
    options_.longest_queries = fields.count("max_seqlen_q");
    options_.longest_keys = fields.count("max_seqlen_k");
    if (const int32_t splits = fields.count("num_splits")) {
      options_.schedule = {.kind = Schedule::Kind::split_k, .splits = splits};
    }
  }

  const Kernel* select(const Policy& policy, const Site& site) const {
    return std::visit([&](auto& p) { return select_attention(site, p, options(policy)).kernel; },
                      params_);
  }

  nb::tuple explain(const Policy& policy, const Site& site) const {
    return as_tuple(
        std::visit([&](auto& p) { return explain_attention(site, p, options(policy)); }, params_));
  }

  std::string key() const {
    return std::visit([&](auto& p) { return attention_key(p, options_); }, params_);
  }

 private:
  AttentionOptions options(const Policy& policy) const {
    AttentionOptions result = options_;
    result.policy = &policy;
    return result;
  }

  std::variant<AttentionParams, AttentionBackwardParams, AttentionCacheParams> params_;
  AttentionOptions options_;
};

}  // namespace

void define_attention_selection(nb::module_& module) {
  nb::class_<AttentionForm>(module, "Form")
      .def(nb::init<const nb::dict&>())
      .def("select", &AttentionForm::select, nb::rv_policy::reference)
      .def("explain", &AttentionForm::explain)
      .def("key", &AttentionForm::key);
}

}  // namespace ckt::python
