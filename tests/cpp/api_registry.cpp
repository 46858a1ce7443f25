// Registries, selection and declarations, in a program whose kernels were never generated.
#include <atomic>
#include <system_error>
#include <thread>

#include "check.hpp"
#include "ckt/dispatcher.hpp"

using namespace ckt::dispatcher;

DECL_KERNEL_SET(plain, .add("fp16", "rcr", 128, 128, 32).add("bf16", "rrr", 64, 64, 32, "gfx950"));
DECL_KERNEL_SET(wild, .add(Signature(), Algorithm().wave(ANY_INT, 2)));

static Registry fp16_gemms(const char* arch = "gfx942") {
  return Registry::built_in(arch).filter("op", "gemm").filter("dtype", "fp16");
}

static const size_t kernels_before_main = fp16_gemms().size();

TEST(static_objects_may_use_the_tables) { CHECK(kernels_before_main > 0); }

TEST(only_a_higher_priority_changes_a_kernel) {
  const std::vector<Kernel> kernels = fp16_gemms().get_all();
  Registry registry("mine");
  CHECK(registry.register_kernel(kernels[0]) && registry.register_kernel(kernels[1]));
  CHECK(!registry.register_kernel(kernels[1]) &&
        !registry.register_kernel(kernels[1], Priority::Low));
  CHECK(registry.register_kernel(kernels[2], -5) &&
        registry.register_kernel(kernels[1], Priority::High));
  CHECK(registry.get_all() == std::vector{kernels[1], kernels[0], kernels[2]});
  CHECK(registry.priority(kernels[2].name()) == -5 && !registry.priority("absent"));
  CHECK(registry.lookup(kernels[0].name()) == kernels[0] && !registry.lookup(kernels[3].name()));

  Registry copy = registry;
  CHECK(copy.merge_from(fp16_gemms()) == kernels.size() - 2 && copy.merge_from(copy) == 0);
  CHECK(registry.size() == 3 && copy.size() == kernels.size() && copy.name() == "mine");
  CHECK_THROWS(std::invalid_argument, "'tile', but must be one of op", copy.filter("tile", "64"));
  CHECK_THROWS(std::system_error, "/absent/", copy.export_json_to_file("/absent/kernels.json"));
}

TEST(a_dispatcher_follows_and_outlives_its_registry) {
  const Gemm problem = gemm_problem(512, 512, 512);
  std::optional<Registry> registry("short-lived");
  const Dispatcher dispatcher(*registry);
  CHECK(!dispatcher.select_kernel(problem, {"gfx942"}));
  CHECK_THROWS(UnsupportedError, "'short-lived' has no gemm kernel for cpu",
               dispatcher.plan(problem));
  CHECK_THROWS(DeviceError, "has no kernels", registry->best_device());
  *registry = fp16_gemms();
  registry.reset();
  CHECK(dispatcher.select_kernel(problem, {"gfx942"}) ==
        Dispatcher().select_kernel(problem, {"gfx942"}));
}

TEST(each_strategy_chooses_as_it_says) {
  const Registry registry = fp16_gemms().filter("layout", "rcr");
  const Gemm problem = gemm_problem(16, 4096, 4096);
  const Where where{"gfx942", 228};
  Dispatcher dispatcher(registry);
  const Explanation why = dispatcher.explain(problem, where);
  CHECK(why.compute_units == 228 && why.ranking.size() + why.refused.size() == registry.size());
  CHECK(why.choice->kernel == why.ranking.front().kernel &&
        why.problem == "gemm 16x4096x4096 fp16 rcr");
  const Kernel first = registry.get_all().front(), slowest = why.ranking.back().kernel;
  CHECK(first != why.choice->kernel);

  dispatcher.set_strategy(SelectionStrategy::FirstFit);
  CHECK(dispatcher.select_kernel(problem, where) == first);
  dispatcher.set_heuristic([&](const Problem& p) {
    return std::vector<std::string>{"absent", p.m == 16 && p.k == 4096 ? slowest.name() : "absent"};
  });
  CHECK(dispatcher.select_kernel(problem, where) == slowest);
  CHECK(dispatcher.select_kernel(gemm_problem(32, 4096, 4096), where) == first);
  CHECK(dispatcher.explain(gemm_problem(8, 8, 8, DType::bf16), where).text().find("Refused, as") !=
        std::string::npos);
}

TEST(a_plan_needs_no_gpu) {
  Gemm problem = gemm_problem(256, 256, 16384);
  problem.schedule = split_k(8);
  for (const std::string arch : {"gfx942", "gfx1100", "sm_80", "sm_90a"}) {
    CHECK(Dispatcher().plan(problem, {arch}) ==
          std::vector{Dispatcher().select_kernel(problem, {arch})->name(),
                      "reduce_" + arch + "_fp32"});
  }
}

TEST(hopper_plans_attention_and_convolution) {
  const auto shaped = [](Shape shape) { return Tensor::without_data(DType::bf16, shape); };
  const Tensor q = shaped({2, 8, 1024, 128});
  const Attention forward{q, q, q, q, Tensor::without_data(DType::fp32, {2, 8, 1024})};
  const auto stages = Dispatcher().plan(AttentionBackward{forward, q, q, q, q}, {"sm_90a"});
  CHECK(stages.front().starts_with("attention_statistics") && stages.size() >= 2);
  const Conv conv{
      .x = shaped({8, 30, 30, 64}), .w = shaped({64, 3, 3, 64}), .y = shaped({8, 28, 28, 64})};
  CHECK(Dispatcher().plan(conv, {"sm_90a"}).front().starts_with("conv_sm_90a_bf16"));
  const Problem problem = Operation(conv).problem();
  CHECK(problem.m == 8 * 28 * 28 && problem.n == 64 && problem.k == 9 * 64);
}

TEST(threads_share_a_registry_and_a_dispatcher) {
  const std::vector<Kernel> kernels = fp16_gemms().filter("layout", "rcr").get_all();
  Registry registry;
  const Dispatcher dispatcher(registry);
  std::atomic<size_t> added = 0, served = 0;
  const auto work = [&] {
    for (const Kernel& kernel : kernels) {
      added += registry.register_kernel(kernel);
      served += dispatcher.select_kernel(gemm_problem(64, 64, 64), {"gfx942"}).has_value();
    }
  };
  std::thread other(work);
  work();
  other.join();
  CHECK(added == kernels.size() && served == 2 * kernels.size());
}

TEST(declarations_are_known_without_their_kernels) {
  const KernelSetRegistry& sets = KernelSetRegistry::instance();
  CHECK(sets.names() == std::vector<std::string>{"plain", "wild"} && !sets.has("other"));
  CHECK(sets.get("plain").size() == 2 && sets.get("plain").tag() == "plain");
  CHECK(!sets.get("plain").needs_expansion() && sets.get("wild").needs_expansion());
  CHECK(sets.get("other").size() == 0);
  CHECK_THROWS(UnsupportedError, "call ckt_declare_kernels", Registry::declared());
  CHECK_THROWS(std::invalid_argument, "declares plain, wild", Registry::declared("other"));
}

TEST(what_cannot_run_here_says_so) {
  CHECK_THROWS(std::invalid_argument, "'gpu:x', but must be like", Device("gpu:x"));
  CHECK_THROWS(std::invalid_argument, "unknown target 'gfx9'", Device("sim:gfx9"));
  CHECK_THROWS(DeviceError, "runs gfx targets", Device("sim:sm_90a"));
  CHECK_THROWS(DeviceError, "no GPU", Device("gpu:99"));
  const Device device("sim:gfx942");
  const Tensor a = Tensor::random(device, DType::fp16, {8, 8}, 1);
  const Gemm gemm{a, a.transposed(), Tensor(device, DType::fp16, {8, 8})};
  CHECK_THROWS(DeviceError, "runs only what it declares", Dispatcher().run(gemm));
  CHECK_THROWS(UnsupportedError, "no kernel named 'x'", Dispatcher().run_explicit("x", gemm));
  CHECK_THROWS(std::invalid_argument, "a has no data", Dispatcher().run(gemm_problem(8, 8, 8)));
}
