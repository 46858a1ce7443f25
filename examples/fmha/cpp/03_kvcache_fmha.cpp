// A KV cache: split keys, appending with rotary embedding, pages, and batch prefill.
#include <cmath>

#include "../../common/cpp/example.hpp"

// The stages that append and that combine splits are built in, and need no declaration.
DECL_FMHA_KERNEL_SET(cache, .add(FmhaSignature().family("fwd_splitkv").dtype("fp16").hdim(64),
                                 FmhaAlgorithm().tile_m0(32).tile_n0(64), ANY));

void example(char** arguments) {
  const Flags flags(arguments, {});
  const Registry registry = Registry::declared();
  const Dispatcher dispatcher(registry);
  const Device device = flags.device(registry);
  const auto integers = [&](Shape shape, std::vector<double> values) {
    return Tensor(device, DType::int32, shape, values);
  };

  // Two sequences, with room for 256 keys each.
  AttentionKvCache decode{.attention = {.q = random_tensor(device, {2, 4, 1, 64}),
                                        .k = random_tensor(device, {2, 2, 256, 64}),
                                        .v = random_tensor(device, {2, 2, 256, 64}),
                                        .out = Tensor(device, DType::fp16, {2, 4, 1, 64}),
                                        .causal = Causal::bottom_right},
                          .cache_lengths = integers({2}, {250, 33})};
  run_and_check("Decode", dispatcher, decode);
  decode.attention.num_splits = 4;
  run_and_check("Split keys", dispatcher, decode);

  std::vector<double> cosines, sines;
  for (int i = 0; i < 256 * 16; ++i) {
    const double angle = i / 16 * std::pow(10000, -(i % 16) / 16.0);
    cosines.push_back(std::cos(angle));
    sines.push_back(std::sin(angle));
  }
  decode.k_new = random_tensor(device, {2, 2, 1, 64});
  decode.v_new = random_tensor(device, {2, 2, 1, 64});
  decode.rotary_cos = Tensor(device, DType::fp32, {256, 16}, cosines);
  decode.rotary_sin = Tensor(device, DType::fp32, {256, 16}, sines);
  run_and_check("Append, rotating halves", dispatcher, decode);
  decode.rotary_interleaved = true;
  run_and_check("Append, rotating neighbours", dispatcher, decode);
  const std::vector<std::string> stages = dispatcher.plan(decode);
  for (const std::string& stage : stages) std::printf("  launches %s\n", stage.c_str());
  expect(stages.size() == 3, "it appends, attends and merges");

  // Pages of 16 keys. One call prefills 40 tokens of one sequence, and decodes one of another.
  run_and_check("Batch prefill into pages", dispatcher,
                AttentionKvCache{.attention = {.q = random_tensor(device, {41, 4, 64}),
                                               .k = random_tensor(device, {8, 2, 16, 64}),
                                               .v = random_tensor(device, {8, 2, 16, 64}),
                                               .out = Tensor(device, DType::fp16, {41, 4, 64}),
                                               .causal = Causal::bottom_right,
                                               .cu_seqlens_q = integers({3}, {0, 40, 41})},
                                 .cache_lengths = integers({2}, {0, 20}),
                                 .k_new = random_tensor(device, {41, 2, 64}),
                                 .v_new = random_tensor(device, {41, 2, 64}),
                                 .block_table = integers({2, 3}, {5, 0, 7, 2, 6, -1})});
}
