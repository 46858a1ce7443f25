// Forward convolution. One kernel serves every rank, layout, group count and geometry.
#include "../../common/cpp/example.hpp"

DECL_GROUPED_CONV_KERNEL_SET(
    forward, .add(GroupedConvSignature().dtype("fp16").layout("nhwgc").conv_type("forward").dims(2),
                  GroupedConvAlgorithm().tile(64, 64, 32).pipeline("compv3"), ANY));

void example(char** arguments) {
  const Flags flags(arguments, {});
  const Registry registry = Registry::declared();
  const Dispatcher dispatcher(registry);
  const Device device = flags.device(registry);

  const auto run = [&](const char* title, Shape x, Shape w, Conv conv) {
    conv.x = random_tensor(device, x);
    conv.w = random_tensor(device, w);
    conv.y = Tensor(device, DType::fp16, conv.y_shape());
    run_and_check(title, dispatcher, conv);
  };
  // x is (N, H, W, C), and w is (K, Y, X, C / groups).
  run("3x3", {2, 14, 14, 32}, {64, 3, 3, 32}, {.padding = {1}});
  run("1x1, which is a plain GEMM", {2, 14, 14, 32}, {64, 1, 1, 32}, {});
  run("Groups", {1, 12, 12, 32}, {32, 3, 3, 8}, {.padding = {1}, .groups = 4});
  run("Depthwise", {1, 8, 8, 8}, {8, 3, 3, 1}, {.padding = {1}, .groups = 8});
  run("Stride, dilation and uneven padding", {1, 17, 15, 16}, {24, 3, 2, 16},
      {.stride = {2, 1}, .padding = {1, 0}, .padding_right = {2, 1}, .dilation = {1, 2}});
  run("1-D", {2, 50, 16}, {32, 5, 16}, {.padding = {2}});
  run("3-D", {1, 6, 6, 6, 16}, {16, 3, 3, 3, 16}, {.padding = {1}});
  run("Channels first", {2, 12, 9, 9}, {20, 6, 3, 3}, {.layout = ConvLayout::nchw, .groups = 2});
  run("Bias and clamp, fused", {1, 10, 10, 16}, {32, 3, 3, 16},
      {.bias = random_tensor(device, {32}), .activation = Activation::clamp, .clamp_high = 6});
}
