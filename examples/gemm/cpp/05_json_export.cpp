// Exports a registry. Python's ck.Registry.load reads the file, and so does
// `ck-tile compile --kernel-set`.
#include "../../common/cpp/example.hpp"

DECL_KERNEL_SET(exported, .add("fp16", "rcr", 128, 128, 32, ANY));

void example(char** arguments) {
  const Flags flags(arguments, {{"output", "kernels.json", "the file to write"}});
  Registry registry = Registry::declared("exported");
  const Device device = flags.device(registry);
  run_and_check("A declared kernel", Dispatcher(registry), random_gemm(device, 128, 128, 64));
  std::puts(registry.export_json().c_str());

  // The file follows each change from now on.
  registry.enable_auto_export(flags.text("output"));
  registry.merge_from(Registry::built_in("gfx950").filter("dtype", "bf16").filter("op", "gemm"));
  std::printf("%s has %zu kernels\n", flags.text("output").c_str(), registry.size());

  std::string saved(registry.export_json().size() + 1, ' ');
  std::FILE* file = std::fopen(flags.text("output").c_str(), "r");
  saved.resize(file ? std::fread(saved.data(), 1, saved.size(), file) : 0);
  if (file) std::fclose(file);
  expect(saved == registry.export_json(), "the file has the merged kernels too");
}
