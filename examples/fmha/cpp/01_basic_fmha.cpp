// Forward attention: shapes, masks and layouts, all of which one kernel serves.
#include "../../common/cpp/example.hpp"

// As Composable Kernel's examples have it. Autofill supplies the waves and the warp tile, and the
// build corrects qr_async, a pipeline that we lack.
DECL_FMHA_KERNEL_SET(
    basic, .add(FmhaSignature().family("fwd").dtype("fp16").mode("batch").hdim(64).mask("no"),
                FmhaAlgorithm().tile_m0(64).tile_n0(64).pipeline("qr_async"), ANY));

void example(char** arguments) {
  const Flags flags(arguments, {});
  const Registry registry = Registry::declared();
  const Dispatcher dispatcher(registry);
  const Device device = flags.device(registry);

  // Tensors are (batch, heads, sequence, dim).
  const auto dense = [&](int kv_heads, int queries, int keys, int dim = 64, int v_dim = 64) {
    return Attention{.q = random_tensor(device, {2, 4, queries, dim}),
                     .k = random_tensor(device, {2, kv_heads, keys, dim}),
                     .v = random_tensor(device, {2, kv_heads, keys, v_dim}),
                     .out = Tensor(device, DType::fp16, {2, 4, queries, v_dim}),
                     .lse = Tensor(device, DType::fp32, {2, 4, queries})};
  };
  run_and_check("Plain, with the log-sum-exp", dispatcher, dense(4, 64, 64));
  run_and_check("Lengths and head sizes that fill no tile", dispatcher, dense(4, 37, 91, 40, 24));
  run_and_check("Grouped queries", dispatcher, dense(2, 48, 48));
  run_and_check("One key head", dispatcher, dense(1, 48, 48));

  Attention masked = dense(4, 40, 100);
  masked.causal = Causal::top_left;
  run_and_check("Causal, top left", dispatcher, masked);
  masked.causal = Causal::bottom_right;
  run_and_check("Causal, bottom right", dispatcher, masked);
  masked.causal = Causal::none;
  masked.window_left = 20;
  masked.window_right = 5;
  run_and_check("A window", dispatcher, masked);

  Attention permuted = dense(4, 50, 50);
  permuted.q = random_tensor(device, {2, 50, 4, 64}).permuted({0, 2, 1, 3});
  permuted.v = random_tensor(device, {2, 4, 64, 50}).transposed();
  run_and_check("BSHD queries, and column-major values", dispatcher, permuted);

  // Group mode: three sequences, packed as (tokens, heads, dim).
  const Tensor starts(device, DType::int32, {4}, {0, 10, 75, 100});
  run_and_check("Variable lengths", dispatcher,
                Attention{.q = random_tensor(device, {100, 4, 64}),
                          .k = random_tensor(device, {100, 4, 64}),
                          .v = random_tensor(device, {100, 4, 64}),
                          .out = Tensor(device, DType::fp16, {100, 4, 64}),
                          .causal = Causal::bottom_right,
                          .cu_seqlens_q = starts,
                          .cu_seqlens_k = starts});

  const Operation timed = dense(4, 128, 128);
  print_timing(benchmark(device, [&] { dispatcher.run(timed); }), timed.problem());
}
