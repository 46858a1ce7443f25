// The backward pass: masks, grouped queries, a bias and its gradient, dropout, sinks, determinism.
#include "../../common/cpp/example.hpp"

constexpr KernelSet for_family(const char* family) {
  return KernelSet().add(
      FmhaSignature().family(family).dtype("fp16").hdim(64).bias("bias").dropout(),
      FmhaAlgorithm().tile_m0(64).tile_n0(64), ANY);
}
DECL_FMHA_KERNEL_SET(training, .merge(for_family("fwd")).merge(for_family("bwd")));

void example(char** arguments) {
  const Flags flags(arguments, {});
  const Registry registry = Registry::declared();
  const Dispatcher dispatcher(registry);
  const Device device = flags.device(registry);
  const auto like = [&](const Tensor& other) {
    return other ? Tensor(device, other.dtype(), other.shape()) : Tensor();
  };

  // Four query heads share two key heads.
  Attention forward{.q = random_tensor(device, {1, 4, 70, 64}),
                    .k = random_tensor(device, {1, 2, 90, 64}),
                    .v = random_tensor(device, {1, 2, 90, 64}),
                    .out = Tensor(device, DType::fp16, {1, 4, 70, 64}),
                    .lse = Tensor(device, DType::fp32, {1, 4, 70})};
  const auto step = [&](const char* title) {
    expect(bool(dispatcher.validate(forward)), "the forward pass");
    const AttentionBackward backward{.forward = forward,
                                     .dout = random_tensor(device, forward.out.shape()),
                                     .dq = like(forward.q),
                                     .dk = like(forward.k),
                                     .dv = like(forward.v),
                                     .dbias = like(forward.bias),
                                     .dsinks = like(forward.sinks)};
    run_and_check(title, dispatcher, backward);
    return backward;
  };
  step("Plain");
  forward.causal = Causal::bottom_right;
  step("Causal");
  forward.bias = random_tensor(device, {1, 1, 70, 90});  // Its gradient sums over the heads.
  forward.sinks = random_tensor(device, {4}, DType::fp32);
  forward.dropout = 0.2;  // The mask follows from the seed, so none is stored.
  forward.seed = 7;
  const AttentionBackward backward = step("Bias, sinks and dropout");

  const std::vector<double> first = backward.dq.values();
  const Operation timed = backward;
  print_timing(benchmark(device, [&] { dispatcher.run(timed); }), timed.problem());
  expect(backward.dq.values() == first, "deterministic, the default, repeats every bit");
  for (const std::string& stage : dispatcher.plan(backward)) {
    std::printf("  launches %s\n", stage.c_str());
  }
}
