#include <algorithm>

#include "ckt/host/errors.hpp"
#include "operations.hpp"
#include "problem.hpp"

namespace ckt::python {
namespace {

struct BackwardArguments {
  nb::handle dout, q, k, v, out, lse;
  AttentionArguments shared;
  nb::handle num_splits, deterministic, return_dbias, return_dsinks;
  Whereabouts where;
};

void require_shape(const Array& array, std::span<const int64_t> wanted, const char* result) {
  if (std::ranges::equal(array.shape(), wanted)) return;
  refuse_shape(array, join("the forward call's ", result, " has shape ", describe_shape(wanted)));
}

// A result for the gradient of `of`.
void prepare_gradient(Call& call, Array& gradient, const char* name, const Array& of) {
  gradient.name = name;
  call.allocate(gradient, of.shape(), of.dtype, &of);
  call.place({}, &gradient);
}

bool is_wanted(const char* argument, nb::handle flag, const char* name, const Array& of) {
  if (!read_flag(argument, flag)) return false;
  if (!of.source) throw std::invalid_argument(join(argument, " is True, but ", name, " is None"));
  if (of.dtype != DType::boolean) return true;
  throw std::invalid_argument(join(argument, " is True, but a bool ", name, " has no gradient"));
}

template <bool kReadsHostValues>
nb::object backward_call(const BackwardArguments& given) {
  AttentionBackwardParams params;
  AttentionProblem problem(given.shared, params.forward, kWideFloats);
  Tensor dout, dq, dk, dv;
  Array dbias, dsinks;
  Call call(dout, "dout", given.dout, given.where.device, given.where.stream);
  Inputs inputs(call, kReadsHostValues);
  inputs.add(dout);
  inputs.read(problem.q, "q", given.q);
  inputs.read(problem.k, "k", given.k);
  inputs.read(problem.v, "v", given.v);
  inputs.read(problem.out, "out", given.out);
  inputs.read(problem.lse, "lse", given.lse);
  problem.read_sizes(inputs);
  for (const Tensor* like_result : {&problem.out, &dout}) {
    require_one_type(problem.q, *like_result);
    require_shape(*like_result, problem.out_shape(), "result");
  }
  require_shape(problem.lse, problem.lse_shape(), "lse");
  problem.read_options(inputs, given.where, "attention_backward");
  read_splits(given.num_splits);
  params.deterministic = read_flag("deterministic", given.deterministic);
  const Array &bias = problem.bias.array(), &sinks = problem.sinks.array();
  const bool returns_dbias = is_wanted("return_dbias", given.return_dbias, "bias", bias);
  const bool returns_dsinks = is_wanted("return_dsinks", given.return_dsinks, "sinks", sinks);

  dout.layout = dq.layout = dk.layout = dv.layout = problem.q.layout;
  prepare_gradient(call, dq, "dq", problem.q);
  prepare_gradient(call, dk, "dk", problem.k);
  prepare_gradient(call, dv, "dv", problem.v);
  if (returns_dbias) prepare_gradient(call, dbias, "dbias", bias);
  if (returns_dsinks) prepare_gradient(call, dsinks, "dsinks", sinks);
  inputs.place();

  params.dout = dout.ref();
  params.dq = dq.ref();
  params.dk = dk.ref();
  params.dv = dv.ref();
  if (returns_dbias && !dbias.is_empty()) {
    params.dbias = ref_of(dbias, kHeadsFirst.axes);
    for (int d = 0; d < 4; ++d) params.dbias_sizes[d] = size_along(dbias, 4 - d);
  }
  if (returns_dsinks && !dsinks.is_empty()) params.dsinks = dsinks.data;
  call.run([&] {
    Uploads uploads(call.device(), call.stream());
    problem.point_at_arrays(uploads);
    attention(call.device(), params, call.stream(), problem.options);
  });

  nb::list results;
  for (const Array* gradient :
       std::initializer_list<const Array*>{&dq, &dk, &dv, &dbias, &dsinks}) {
    if (gradient->source) results.append(call.deliver(*gradient));
  }
  return nb::tuple(results);
}

constexpr const char* kBackwardDoc =
    R"(The gradients (dq, dk, dv) of attention, given that of its result.

out and lse are what attention returned for q, k, v and the same options, with return_lse=True. dout
has out's shape and type, and any strides. The type is fp32, fp16 or bf16. Each gradient has its
tensor's shape, type and memory order, and is of dout's kind.

deterministic: False allows a faster kernel, whose sums may differ in their last bits between runs.
return_dbias: adds the bias's gradient to the results, summed over all that it was broadcast to.
return_dsinks: adds the sinks' gradient, after dbias.

The other keywords are those of attention, less out. return_lse and num_splits have no effect, so one
set of options serves both calls.)";

template <bool kReadsHostValues>
void define_backward(nb::module_& module, const char* name, const char* doc) {
  Operation::define_plain<backward_call<kReadsHostValues>>(
      module, name, {"dout", "q", "k", "v", "out", "lse"},
      attention_keywords({}, {{"num_splits"},
                              {"deterministic", nb::bool_(true)},
                              {"return_dbias", nb::bool_(false)},
                              {"return_dsinks", nb::bool_(false)},
                              {"device"},
                              {"stream"},
                              {"kernel"},
                              {"allow_tf32", nb::bool_(false)}}),
      doc);
}

}  // namespace

void define_attention_backward(nb::module_& module) {
  define_backward<true>(module, "attention_backward", kBackwardDoc);
  define_backward<false>(module, "attention_backward_unchecked", kUncheckedDoc);
}

}  // namespace ckt::python
