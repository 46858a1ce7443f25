// Filters a registry, chooses by a heuristic, and exports it.
#include "../../common/cpp/example.hpp"

DECL_GROUPED_CONV_KERNEL_SET(
    layers, .add(GroupedConvSignature().dtype("fp16"),
                 GroupedConvAlgorithm().tile(64, 64, 32).pipeline("compv3"), ANY)
                // It takes neighbouring groups together, where a tile would be nearly empty.
                .add(GroupedConvSignature().dtype("fp16"),
                     GroupedConvAlgorithm().pipeline("direct_depthwise"), ANY));

void example(char** arguments) {
  const Flags flags(arguments, {{"output", "conv_kernels.json", "the file to write"}});
  const Device device = flags.device(Registry::declared());
  const Registry registry = Registry::declared().filter("op", "conv").filter("arch", device.arch());
  print_kernels(registry);

  Dispatcher dispatcher(registry);
  // A convolution's n counts the filters of one group.
  dispatcher.set_heuristic([](const Problem& problem) {
    return std::vector<std::string>{problem.n == 1 ? "direct_depthwise" : "compv3"};
  });
  for (const int groups : {1, 32}) {
    Conv conv{.x = random_tensor(device, {1, 12, 12, 32}),
              .w = random_tensor(device, {32, 3, 3, 32 / groups}),
              .padding = {1},
              .groups = groups};
    conv.y = Tensor(device, DType::fp16, conv.y_shape());
    run_and_check(groups == 1 ? "Dense" : "Depthwise", dispatcher, conv);
    const bool is_direct = dispatcher.select_kernel(conv)->field("pipeline") == "direct_depthwise";
    expect(is_direct == (groups > 1), "the heuristic chose");
  }

  registry.export_json_to_file(flags.text("output"));
  std::printf("Wrote %s\n", flags.text("output").c_str());
}
