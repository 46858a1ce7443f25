// What a dispatcher runs. The fields mean what the Python functions' arguments do.
#pragma once

#include <optional>

#include "ckt/core/conv_params.hpp"
#include "ckt/core/schedule.hpp"
#include "ckt/dispatcher/tensor.hpp"

namespace ckt::dispatcher {

using ckt::Activation;
using ckt::ConvDirection;
using ckt::DOp;
using ckt::Reduction;
using ckt::Schedule;

constexpr Schedule data_parallel(bool persistent = false) {
  return {.kind = Schedule::Kind::data_parallel, .persistent = persistent};
}
constexpr Schedule split_k(int splits) {
  return {.kind = Schedule::Kind::split_k, .splits = splits};
}
constexpr Schedule stream_k(Reduction reduction = Reduction::linear, bool persistent = false) {
  return {.kind = Schedule::Kind::stream_k, .persistent = persistent, .reduction = reduction};
}
std::string to_string(const Schedule& schedule);

// out = activation((alpha * (scale_a * a) @ (scale_b * b) + bias + beta * c) d_op d[0] ...)
struct Gemm {
  // (M, K), (K, N) and (M, N), after up to two batch dimensions, which broadcast to out's.
  Tensor a = {}, b = {}, out = {};
  // (N,), and tensors that broadcast to `out`. All are of its type, or fp32. `c` may be `out`.
  Tensor bias = {}, c = {};
  std::vector<Tensor> d = {};
  // fp32: one element; (M, 1) and (1, N); or (M, ceil(K / 128)) and (ceil(K / 128), ceil(N / 128)).
  Tensor scale_a = {}, scale_b = {};
  float alpha = 1;
  float beta = 1;
  DOp d_op = DOp::add;
  Activation activation = Activation::none;
  float clamp_low = 0;
  float clamp_high = 0;
  Schedule schedule = {};
  bool allow_tf32 = false;
};

// A product of dense tensors without data. The layout has r or c for each of a, b and out.
Gemm gemm_problem(int64_t m, int64_t n, int64_t k, DType dtype = DType::fp16,
                  std::string_view layout = "rcr");

enum class ConvLayout { nhwc, nchw };

// The direction says which of y, x and w is written. Backward, that one and y are gradients.
struct Conv {
  ConvDirection direction = ConvDirection::forward;
  // (N, *spatial, C), (K, *filter, C / groups) and (N, *spatial, K), with 1 to 3 spatial axes. In
  // `nchw` the last dimension of each comes second.
  Tensor x = {}, w = {}, y = {};
  ConvLayout layout = ConvLayout::nhwc;
  // One value for all axes, or one for each. Without `padding_right`, both sides have `padding`.
  Shape stride = {1}, padding = {0}, padding_right = {}, dilation = {1};
  int64_t groups = 1;
  // Forward only. The bias is (K,).
  Tensor bias = {};
  Activation activation = Activation::none;
  float clamp_low = 0;
  float clamp_high = 0;
  Schedule schedule = {};
  bool allow_tf32 = false;

  // What `y` must have, given the other fields.
  Shape y_shape() const;
};

enum class Causal { none, top_left, bottom_right };

struct Attention {
  // (batch, heads, sequence, dim), in any order in memory; with cu_seqlens, (tokens, heads, dim).
  Tensor q = {}, k = {}, v = {}, out = {};
  // An optional result, in fp32: (batch, heads, queries), or (heads, tokens).
  Tensor lse = {};
  std::optional<float> scale = {};
  Causal causal = Causal::none;
  // The distances from the diagonal that a query sees; -1 is no bound.
  int64_t window_left = -1, window_right = -1;
  // It broadcasts to (batch, heads, queries, keys). One of DType::boolean is a mask.
  Tensor bias = {};
  // (heads,) or (batch, heads); and (heads,).
  Tensor alibi_slopes = {}, sinks = {};
  float softcap = 0;
  double dropout = 0;
  uint64_t seed = 0, seed_offset = 0;
  // int32 or int64 boundaries of packed sequences, from 0 to the number of tokens.
  Tensor cu_seqlens_q = {}, cu_seqlens_k = {};
  // Hints for the choice of a kernel.
  int max_seqlen_q = 0, max_seqlen_k = 0;
  // For fp8, whose result is bf16.
  float descale_q = 1, descale_k = 1, descale_v = 1;
  // The most parts into which the keys are cut. Zero leaves it to the cost model.
  int num_splits = 0;
};

struct AttentionBackward {
  // The call as it ran, with its `lse`.
  Attention forward = {};
  Tensor dout = {}, dq = {}, dk = {}, dv = {};
  // Optional results, with the shapes and types of the bias and the sinks.
  Tensor dbias = {}, dsinks = {};
  bool deterministic = true;
};

// Appends any new keys and values to a cache, and attends to it.
struct AttentionKvCache {
  // Its k and v are the cache: (slots or pages, heads, positions, dim). With cu_seqlens_q, the new
  // keys are packed too, and are divided by cu_seqlens_k if there is one.
  Attention attention = {};
  // (batch,): the keys that each sequence has before the call.
  Tensor cache_lengths = {};
  Tensor k_new = {}, v_new = {};
  // (slots, pages), and each sequence's slot.
  Tensor block_table = {}, cache_batch_idx = {};
  // (positions, pairs).
  Tensor rotary_cos = {}, rotary_sin = {};
  bool rotary_interleaved = false;
};

// An operation's sizes, as heuristics and reports want them.
struct Problem {
  std::string op;   // As Kernel::op.
  std::string key;  // As in CK_TILE_LOG, and as `ck-tile explain` reads it.
  DType dtype;
  // Convolution: one group's implicit GEMM. Attention: queries, keys and the head size.
  int64_t m, n, k;
  // Matrices, groups, or sequences times heads.
  int64_t batch;
  // Attention's count every score, masked or not, and take packed sequences as equally long.
  double flops;
  // Of all the tensors, each counted once.
  double bytes;
};

namespace detail {
class Call;
}

// Any of the above, checked: a wrong argument throws std::invalid_argument or TypeError here. It
// keeps its tensors alive. To run one call many times, make this once.
class Operation {
 public:
  Operation(const Gemm& gemm);
  Operation(const Conv& conv);
  Operation(const Attention& attention);
  Operation(const AttentionBackward& backward);
  Operation(const AttentionKvCache& cached);

  Problem problem() const;
  // Where its tensors are.
  Device device() const;

 private:
  friend detail::Access;
  std::shared_ptr<const detail::Call> call_;
};

}  // namespace ckt::dispatcher
