// A registry for each client, which is what Composable Kernel's profiles and receipts are for; a
// heuristic; and the JSON export.
#include "../../common/cpp/example.hpp"

DECL_FMHA_KERNEL_SET(flash, .add(FmhaSignature().dtype("fp16").hdim(64).profile("flash_fwd"),
                                 FmhaAlgorithm().tile_m0(64).tile_n0(64).pipeline("qr"), ANY));
DECL_FMHA_KERNEL_SET(pytorch, .add(FmhaSignature().dtype("fp16").hdim(64).bias("bias").receipt(4),
                                   FmhaAlgorithm().tile_m0(64).tile_n0(64), ANY));

void example(char** arguments) {
  const Flags flags(arguments, {{"output", "fmha_kernels.json", "the file to write"}});
  const Registry flash = Registry::declared("flash"), pytorch = Registry::declared("pytorch");
  const Device device = flags.device(flash);

  const Attention plain{.q = random_tensor(device, {1, 2, 64, 64}),
                        .k = random_tensor(device, {1, 2, 64, 64}),
                        .v = random_tensor(device, {1, 2, 64, 64}),
                        .out = Tensor(device, DType::fp16, {1, 2, 64, 64})};
  Attention biased = plain;
  biased.bias = random_tensor(device, {64, 64});
  run_and_check("flash", Dispatcher(flash), plain);
  run_and_check("pytorch", Dispatcher(pytorch), biased);
  expect(!Dispatcher(flash).select_kernel(biased), "flash has no kernel for a bias");
  std::puts(Dispatcher(flash).explain(biased).text().c_str());

  Registry all("all");
  all.merge_from(pytorch);
  all.merge_from(flash);
  Dispatcher dispatcher(all);
  const std::string lean = Dispatcher(flash).select_kernel(plain)->name();
  dispatcher.set_heuristic([&](const Problem&) { return std::vector<std::string>{lean}; });
  expect(dispatcher.run(plain).name() == lean, "the heuristic's kernel runs where it can");
  expect(dispatcher.run(biased).name() != lean, "and else the first that fits");

  all.export_json_to_file(flags.text("output"));
  std::printf("Wrote %s\n", flags.text("output").c_str());
}
