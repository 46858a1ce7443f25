#include "operations.hpp"
#include "problem.hpp"

namespace ckt::python {
namespace {

struct ForwardArguments {
  nb::handle q, k, v;
  AttentionArguments shared;
  nb::handle num_splits, out;
  Whereabouts where;
};

template <bool kReadsHostValues>
nb::object forward_call(const ForwardArguments& given) {
  AttentionParams params;
  AttentionProblem problem(given.shared, params, kForwardTypes);
  Call call(problem.q, "q", given.q, given.where.device, given.where.stream);
  Inputs inputs(call, kReadsHostValues);
  inputs.add(problem.q);
  inputs.read(problem.k, "k", given.k);
  inputs.read(problem.v, "v", given.v);
  problem.read_sizes(inputs);
  problem.read_options(inputs, given.where, "attention");
  problem.options.schedule = read_splits(given.num_splits);
  problem.prepare_results(inputs, given.out);
  inputs.place();
  call.run([&] {
    Uploads uploads(call.device(), call.stream());
    problem.point_at_arrays(uploads);
    attention(call.device(), params, call.stream(), problem.options);
  });
  return problem.deliver(call);
}

constexpr const char* kForwardDoc = R"(softmax(scores) @ v, with no matrix of scores in memory.

A score is scale * q.k; then softcap * tanh(score / softcap); then plus the bias and ALiBi's term;
then masked. A row that sees no key gives zeros.

q, k and v have one type (fp32, fp16, bf16 or fp8) and any strides. k and v may have fewer heads
than q, if their number divides q's. Head sizes are 1 to 256, and v's may differ. The result is of
q's kind, device, type (bf16 for fp8) and memory order.

scale: defaults to 1 / sqrt(q's head size).
causal: "top_left" (key j <= query i) or "bottom_right" (j <= i + keys - queries). True is for equal
    lengths, or else, with packed tensors, means "bottom_right".
window: (left, right), the distances from the diagonal that a query sees, with -1 for no bound. The
    diagonal is the bottom-right one unless causal is "top_left".
bias: broadcasts to (batch, heads, queries, keys), in either layout. It is fp32 or of q's type (fp16
    or bf16 for fp8), or bool, which keeps the keys marked True.
alibi_slopes: (heads,) or (batch, heads). Adds -slope * |distance from the diagonal|.
softcap: None or 0 for none.
sinks: (heads,). One more logit in each row's softmax, with no value.
dropout: the rate, from 0 to 1. It needs a seed.
seed: an integer, or a (seed, offset) pair or int64 array, which may be on the GPU.
layout: "bhsd" for (batch, heads, sequence, dim), or "bshd".
cu_seqlens_q, cu_seqlens_k: where each sequence starts, and the last one ends. The tensors are then
    packed as (tokens, heads, dim). Lists and host arrays are checked; on the GPU they are int32 or
    int64, and only kernels read them.
max_seqlen_q, max_seqlen_k: the longest lengths, as hints for choosing a kernel.
descale: for fp8, the three factors of q, k and v. Each is a number, or an fp32 array that broadcasts
    to its tensor's shape without the last dimension; ceil(length / 128) of them scale blocks.
return_lse: gives (result, lse). lse is each row's natural log-sum-exp in fp32: (batch, heads,
    queries), or (heads, tokens) if packed.
num_splits: the most parts into which the keys are cut. None or 0 lets the cost model choose.
out, device, stream, kernel: as for gemm. allow_tf32 is accepted, and no kernel uses it.)";

}  // namespace

void define_attention(nb::module_& module) {
  Operation::define<forward_call<true>>(module, "attention", {"q", "k", "v"},
                                        attention_keywords({}, {{"num_splits"}}), kForwardDoc);
  Operation::define<forward_call<false>>(module, "attention_unchecked", {"q", "k", "v"},
                                         attention_keywords({}, {{"num_splits"}}), kUncheckedDoc);
}

}  // namespace ckt::python
