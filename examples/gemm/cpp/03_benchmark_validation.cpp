// Validates and times a fused GEMM. `--device cpu` takes the built-in kernels.
#include "../../common/cpp/example.hpp"

DECL_KERNEL_SIMPLE(fp16, rcr, 128, 128, 32);
DECL_KERNEL(Signature().dtype("fp16").layout("rcr"), Algorithm().tile(128, 128, 32), ANY);

void example(char** arguments) {
  const Flags flags(arguments, {{"size", "256", "M, N and K"},
                                {"warmup", "2", "calls before the timed ones"},
                                {"repeat", "10", "timed calls"},
                                {"flush_cache", "false", "before each timed call"}});
  Registry registry = Registry::declared();
  const Device first = flags.device(registry);
  registry.merge_from(Registry::built_in("cpu"));
  const Dispatcher dispatcher(registry);
  const int size = flags.number("size", 1);

  for (const Device device : {first, Device("cpu")}) {
    Gemm gemm = random_gemm(device, size, size, size);
    gemm.bias = random_tensor(device, {size});
    gemm.activation = Activation::gelu;
    const Operation operation = gemm;  // Checked once, for all the calls.

    const Reference reference(operation);
    std::puts(dispatcher.run(operation).name().c_str());
    const Validation validation = reference.check();
    expect(bool(validation), "against float64: " + validation.text());

    const BenchmarkOptions options{.warmup = flags.number("warmup"),
                                   .repeat = flags.number("repeat", 1),
                                   .flush_cache = flags.is_on("flush_cache")};
    print_timing(
        benchmark(device, [&] { dispatcher.run(operation); }, options), operation.problem());

    gemm.out.slice(0, 0, 1).slice(1, 0, 1).fill(-1);  // GELU is never that low.
    expect(reference.check().wrong == 1, "one spoilt element is found");
    if (first == Device("cpu")) break;
  }
}
