// The module of the GEMM family.
#include "family.hpp"
#include "product.hpp"
#include "selection.hpp"

namespace ckt::python {
namespace {

nb::object gemm_call(const GemmArguments& given) {
  Product product;
  Call call(product.a, "a", given.a, given.device, given.stream, device_of_weight(given.b));
  product.read_b(call, given.b);
  GemmSettings settings(given, product.a.dtype,
                        !given.scale_a.is_none() || !given.scale_b.is_none());
  product.read_epilogue(call, given.arrays(), settings);
  call.prepare_result(product.out, given.out, product.shape().result(), settings.result_type,
                      product.inputs(), &product.c);
  call.place(product.inputs_to_place(), &product.out);
  product.point_at_arrays();
  settings.options.kernel =
      product.kernel(call, settings.kernel, product.params.has_block_scales());
  call.run([&] {
    Uploads uploads(call.device(), call.stream());
    product.upload_constants(uploads);
    product.run(call.device(), call.stream(), settings.options);
  });
  return call.deliver(product.out);
}

constexpr const char* kGemmDoc =
    R"(activation(alpha * (scale_a * a) @ (scale_b * b) + bias + beta * c, with each d by d_op).

a is (..., M, K) and b is (..., K, N), with any strides; batches and vectors behave as in
numpy.matmul. b may come from preshuffle. Their type is fp32, fp16, bf16, fp8, bf8, fp8_fnuz,
bf8_fnuz or int8; fp8 and bf8 of one encoding may mix. Sums are fp32 (int32 for int8), and are
rounded once. The result is of a's kind, on its device.

bias: (N,), of the result's type or fp32.
c: broadcasts to the result, of its type or fp32. beta defaults to 1; with beta=0, c is not read.
d: up to eight arrays like c, applied in turn by d_op, "add" or "multiply".
activation: "relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "hardswish" or a Clamp.
scale_a: a number, or fp32: one element, (M, 1), or (M, ceil(K/128)) for blocks.
scale_b: a number, or fp32: one element, (1, N), or (ceil(K/128), ceil(N/128)) for blocks.
out_dtype: fp32, fp16 or bf16. Defaults to the operands' type, or to fp16 for 8-bit ones. Unscaled
    int8 gives int32, unless this says otherwise.
schedule: DataParallel(), SplitK(n) or StreamK(), in place of the cost model's choice.
out: written in place and returned. It may be c, and may overlap no other input.
device: for host arrays, "cpu", "gpu", "gpu:1" or "sim:gfx942".
stream: a handle, or a PyTorch or CuPy stream. Defaults to the array library's current one.
kernel: a Kernel, its name or a KernelConfig, in place of the cost model's choice.
allow_tf32: lets fp32 operands be rounded to tf32.)";

}  // namespace

NB_MODULE(_gemm, module) {
  define_family(module, gemm_table());
  Operation::define<gemm_call>(module, "gemm", {"a", "b"}, gemm_keywords(), kGemmDoc);
  define_grouped_gemm(module);
  define_preshuffle(module);
  define_gemm_selection(module);
}

}  // namespace ckt::python
