// The three strategies: first fit, the cost model, and a function of your own.
#include "../../common/cpp/example.hpp"

DECL_KERNEL_SET(tiles, .add("fp16", "rcr", 128, 128, 32, ANY)
                           .add(Signature().dtype("fp16").layout("rcr"),
                                Algorithm().tile(64, 64, 32).pipeline("mem"), ANY));

// Names, or parts of names, the best first. If none of them can serve, the first to fit runs.
std::vector<std::string> by_size(const Problem& problem) {
  if (problem.m * problem.n < 200 * 200) return {"_32x32x64_", "_64x64x32_"};
  return {"_128x128x32_"};
}

void example(char** arguments) {
  const Flags flags(arguments, {});
  const Registry registry = Registry::declared();
  const Device device = flags.device(registry);
  const Gemm small = random_gemm(device, 96, 96, 128), large = random_gemm(device, 256, 256, 128);

  Dispatcher dispatcher(registry, SelectionStrategy::FirstFit);
  run_and_check("First fit", dispatcher, small);
  expect(dispatcher.select_kernel(small)->number("tile_m") == 128, "the first declared is first");

  dispatcher.set_strategy(SelectionStrategy::Model);
  std::puts(dispatcher.explain(small).text().c_str());

  dispatcher.set_heuristic(by_size);
  run_and_check("By size: small", dispatcher, small);
  run_and_check("By size: large", dispatcher, large);
  expect(dispatcher.select_kernel(small)->number("tile_m") == 64, "small takes the small tile");
  expect(dispatcher.select_kernel(large)->number("tile_m") == 128, "large takes the large tile");
}
