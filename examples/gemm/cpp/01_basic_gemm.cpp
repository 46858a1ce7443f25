// Declares kernels in full, in part and wrongly, and runs each: on an MI300, or in its simulator.
#include "../../common/cpp/example.hpp"

DECL_KERNEL_SET(basic,
                // In full.
                .add(Signature().dtype("fp16").layout("rcr"),
                     Algorithm()
                         .tile(256, 256, 32)
                         .wave(2, 2, 1)
                         .warp(32, 32, 16)
                         .pipeline("compv4")
                         .scheduler("intrawave"),
                     "gfx942")
                    // Autofill supplies the waves, the warp tile and the traits.
                    .add(Signature().dtype("fp16").layout("rcr"), Algorithm().tile(128, 128, 32),
                         "gfx942")
                    // compv4 has no interwave scheduler. The build says so, and corrects it.
                    .add(Signature().dtype("fp16").layout("rcr"),
                         Algorithm().tile(64, 64, 32).pipeline("compv4").scheduler("interwave"),
                         "gfx942"));

void example(char** arguments) {
  const Flags flags(arguments, {{"size", "256", "M, N and K"}});
  KernelSetRegistry::instance().print();

  Registry registry;
  REGISTER_GENERATED_KERNELS(registry, "gfx942");
  const Dispatcher dispatcher(registry);
  const Device device = flags.device(registry);

  const int size = flags.number("size");
  const Gemm gemm{.a = Tensor::random(device, DType::fp16, {size, size}, 1),
                  .b = Tensor::random(device, DType::fp16, {size, size}, 2).transposed(),
                  .out = Tensor(device, DType::fp16, {size, size})};
  for (const Kernel& kernel : registry.get_all()) {
    const Reference reference(gemm);
    dispatcher.run_explicit(kernel.name(), gemm);
    expect(bool(reference.check()), kernel.name());
  }
  run_and_check("The cost model's choice", dispatcher, gemm);
}
