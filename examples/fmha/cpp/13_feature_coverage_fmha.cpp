// What changes scores, and the other types.
#include "../../common/cpp/example.hpp"

// A kernel with any one of a bias, ALiBi, a soft cap and dropout has them all.
DECL_FMHA_KERNEL_SET(
    features, .add(FmhaSignature().family("fwd").dtype("fp16").hdim(64).bias("alibi"),
                   FmhaAlgorithm().tile_m0(64).tile_n0(64), ANY)
                  .add(FmhaSignature().family("fwd").dtype("fp8").hdim(64).qscale("pertensor"),
                       FmhaAlgorithm().tile_m0(64).tile_n0(64), ANY));

Attention dense(Device device, DType dtype, int dim = 64, int v_dim = 64) {
  return {.q = random_tensor(device, {1, 2, 60, dim}, dtype),
          .k = random_tensor(device, {1, 2, 80, dim}, dtype),
          .v = random_tensor(device, {1, 2, 80, v_dim}, dtype),
          .out = Tensor(device, dtype == DType::fp8 ? DType::bf16 : dtype, {1, 2, 60, v_dim})};
}

void example(char** arguments) {
  const Flags flags(arguments, {});
  const Registry registry = Registry::declared();
  const Dispatcher dispatcher(registry);
  const Device device = flags.device(registry);

  // Each adds to those before it.
  Attention attention = dense(device, DType::fp16);
  attention.bias = random_tensor(device, {60, 80}, DType::boolean);
  run_and_check("Any mask", dispatcher, attention);
  attention.bias = random_tensor(device, {1, 2, 60, 80});
  run_and_check("A bias", dispatcher, attention);
  attention.alibi_slopes = Tensor(device, DType::fp32, {2}, {0.0625, 0.00390625});
  run_and_check("ALiBi", dispatcher, attention);
  attention.scale = 1;
  attention.softcap = 3;
  run_and_check("A soft cap", dispatcher, attention);
  attention.sinks = Tensor(device, DType::fp32, {2}, {2, 5});
  run_and_check("Sinks", dispatcher, attention);
  attention.dropout = 0.25;
  attention.seed = 1;
  run_and_check("Dropout", dispatcher, attention);

  Attention quantised = dense(device, DType::fp8);
  quantised.descale_q = 2;
  quantised.descale_k = 1.5;
  quantised.descale_v = 0.5;
  run_and_check("fp8", dispatcher, quantised);

  // The built-in kernels need no declaration on a GPU of the build, or on the CPU.
  const Device cpu("cpu");
  run_and_check("bf16, with head sizes 192 and 128", Dispatcher(),
                dense(cpu, DType::bf16, 192, 128));
  run_and_check("fp32, with head size 256", Dispatcher(), dense(cpu, DType::fp32, 256, 256));
}
