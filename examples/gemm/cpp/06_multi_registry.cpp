// A registry for each kind of work, and priorities where they merge.
#include "../../common/cpp/example.hpp"

DECL_KERNEL_SET(compute, .add("fp16", "rcr", 128, 128, 32, ANY));
DECL_KERNEL_SET(latency, .add(Signature().dtype("fp16").layout("rcr"),
                              Algorithm().tile(64, 64, 32).pipeline("mem"), ANY));

void example(char** arguments) {
  const Flags flags(arguments, {});
  const Registry compute = Registry::declared("compute"), latency = Registry::declared("latency");
  const Device device = flags.device(compute);
  const Gemm decode = random_gemm(device, 8, 256, 256),
             prefill = random_gemm(device, 256, 256, 128);
  run_and_check("Decode", Dispatcher(latency), decode);
  run_and_check("Prefill", Dispatcher(compute), prefill);

  Registry both("both");
  const Dispatcher dispatcher(both, SelectionStrategy::FirstFit);  // It follows the registry.
  both.merge_from(compute);
  both.merge_from(latency);
  expect(compute.lookup(dispatcher.run(decode).name()).has_value(), "of equals, the first wins");
  both.merge_from(latency, Priority::High);
  expect(latency.lookup(dispatcher.run(decode).name()).has_value(), "a higher priority wins");
  expect(both.merge_from(latency, Priority::Low) == 0, "a lower one changes nothing");
  print_kernels(both);
}
