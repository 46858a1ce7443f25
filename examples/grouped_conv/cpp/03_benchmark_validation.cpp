// Validates and times each of several tiles, and each type on the CPU.
#include "../../common/cpp/example.hpp"

DECL_GROUPED_CONV_KERNEL_SET(
    tiles,
    .add(GroupedConvSignature().dtype("fp16"),
         GroupedConvAlgorithm().tile(64, 64, 32).pipeline("compv3"), ANY)
        .add(GroupedConvSignature().dtype("fp16"),
             GroupedConvAlgorithm().tile(128, 64, 32).pipeline("mem").scheduler("interwave"), ANY));

void example(char** arguments) {
  const Flags flags(arguments, {{"n", "2", "images"},
                                {"size", "14", "their height and width"},
                                {"c", "32", "channels"},
                                {"k", "64", "filters"},
                                {"repeat", "10", "timed calls"}});
  const auto layer = [&](Device device, DType dtype) {
    const int size = flags.number("size", 1), channels = flags.number("c");
    Conv conv{.x = random_tensor(device, {flags.number("n"), size, size, channels}, dtype),
              .w = random_tensor(device, {flags.number("k"), 3, 3, channels}, dtype),
              .padding = {1}};
    conv.y = Tensor(device, dtype, conv.y_shape());
    return Operation(conv);
  };
  const auto measure = [&](const Dispatcher& dispatcher, const Operation& conv) {
    run_and_check(conv.problem().key.c_str(), dispatcher, conv);
    const BenchmarkOptions options{.repeat = flags.number("repeat", 1)};
    print_timing(benchmark(conv.device(), [&] { dispatcher.run(conv); }, options), conv.problem());
  };

  const Registry registry = Registry::declared();
  const Device device = flags.device(registry);
  for (const Kernel& kernel : registry.filter("arch", device.arch()).get_all()) {
    Registry alone;
    alone.register_kernel(kernel);
    measure(Dispatcher(alone), layer(device, DType::fp16));
  }
  for (const DType dtype : {DType::fp16, DType::bf16, DType::fp32}) {
    measure(Dispatcher(), layer(Device("cpu"), dtype));
  }
}
