// A wildcard gives every valid value of its field. As a target, it gives those of the build.
#include "../../common/cpp/example.hpp"

DECL_KERNEL_SET(wildcards, .add(Signature().dtype("fp16").layout("rcr"),
                                Algorithm().tile(64, 64, 32).pipeline("mem").scheduler(ANY), ANY)
                               .add("fp16", "rcr", 128, 128, 32, ANY));

void example(char** arguments) {
  const Flags flags(arguments, {});
  const Registry registry = Registry::declared("wildcards");
  print_kernels(registry);
  const Device device = flags.device(registry);
  expect(registry.filter("arch", device.arch()).size() == 3, "two declarations gave three kernels");

  // Sizes need not be multiples of a tile.
  const Dispatcher dispatcher(registry);
  run_and_check("One row", dispatcher, random_gemm(device, 1, 256, 256));
  run_and_check("Ragged", dispatcher, random_gemm(device, 100, 77, 136));
  run_and_check("Square", dispatcher, random_gemm(device, 256, 256, 256));

  // Selection needs no data.
  std::puts(dispatcher.explain(gemm_problem(8192, 8192, 8192), {device.arch()}).text().c_str());
}
