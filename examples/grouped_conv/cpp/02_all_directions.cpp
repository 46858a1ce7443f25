// A training step: forward, and the gradients of the data and of the weights.
#include "../../common/cpp/example.hpp"

constexpr KernelSet for_direction(const char* direction) {
  return KernelSet().add(GroupedConvSignature().dtype("fp16").conv_type(direction),
                         GroupedConvAlgorithm().tile(64, 64, 32).pipeline("compv3"), ANY);
}
DECL_GROUPED_CONV_KERNEL_SET(training, .merge(for_direction("forward"))
                                           .merge(for_direction("bwd_data"))
                                           .merge(for_direction("bwd_weight")));

void example(char** arguments) {
  const Flags flags(arguments, {});
  const Registry registry = Registry::declared();
  const Dispatcher dispatcher(registry);
  const Device device = flags.device(registry);

  Conv forward{.x = random_tensor(device, {4, 20, 20, 32}),
               .w = random_tensor(device, {48, 3, 3, 16}),
               .stride = {2},
               .padding = {1},
               .groups = 2};
  forward.y = Tensor(device, DType::fp16, forward.y_shape());
  run_and_check("Forward", dispatcher, forward);

  // Backward, y is the result's gradient, and the direction says which other gradient is written.
  Conv data = forward;
  data.direction = ConvDirection::backward_data;
  data.y = random_tensor(device, forward.y.shape());
  data.x = Tensor(device, DType::fp16, forward.x.shape());
  run_and_check("Backward data", dispatcher, data);

  Conv weight = forward;
  weight.direction = ConvDirection::backward_weight;
  weight.y = data.y;
  weight.w = Tensor(device, DType::fp16, forward.w.shape());
  run_and_check("Backward weight", dispatcher, weight);

  // Its sums are deep and its tiles few. Split, they take two stages: partial sums, and their sum.
  weight.schedule = split_k(4);
  run_and_check("Backward weight, split in four", dispatcher, weight);
  const std::vector<std::string> stages = dispatcher.plan(weight);
  for (const std::string& stage : stages) std::printf("  launches %s\n", stage.c_str());
  expect(stages.back().starts_with("reduce"), "a second kernel sums the parts");
}
