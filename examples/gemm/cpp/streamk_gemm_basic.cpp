// Stream-K, with the flags of Composable Kernel's driver. It runs the built-in kernels on a GPU or
// the CPU, and the declared ones in the simulator.
#include "../../common/cpp/example.hpp"

constexpr KernelSet for_any_layout(const char* dtype) {
  return KernelSet().add(Signature().dtype(dtype).layout("any"), Algorithm().tile(64, 64, 64), ANY);
}
DECL_KERNEL_SET(streamk, .merge(for_any_layout("fp16"))
                             .merge(for_any_layout("bf16"))
                             .merge(for_any_layout("fp8"))
                             .merge(for_any_layout("bf8")));

Tensor matrix(const Flags& flags, const std::string& name, Device device, DType dtype, int rows,
              int columns) {
  const bool is_column_major = flags.choice(name + "_layout", {"R", "C", "r", "c"}) % 2;
  const int lines = is_column_major ? columns : rows, length = is_column_major ? rows : columns;
  const int stride = flags.number("stride_" + name) ? flags.number("stride_" + name) : length;
  if (stride < length) {
    Flags::refuse("stride_" + name + " is " + std::to_string(stride) +
                  ", but must be 0 or at least " + std::to_string(length));
  }
  Tensor made = random_tensor(device, {lines, stride}, dtype).slice(1, 0, length);
  if (is_column_major) made = made.transposed();
  const int init = flags.choice("init", {"0", "1", "2"});
  if (init == 1) {  // It starts again, as a plain count would overflow.
    std::vector<double> ramp(made.elements());
    for (size_t i = 0; i < ramp.size(); ++i) ramp[i] = (i % 251 - 125.0) / 128;
    made.assign(ramp);
  }
  if (init == 2) made.fill(1);
  return made;
}

void example(char** arguments) {
  const Flags flags(arguments, {{"m", "512", "rows of C"},
                                {"n", "512", "columns of C"},
                                {"k", "512", "depth"},
                                {"a_layout", "R", "R or C"},
                                {"b_layout", "C", "R or C"},
                                {"c_layout", "R", "R or C"},
                                {"stride_a", "0", "0 is dense"},
                                {"stride_b", "0", "0 is dense"},
                                {"stride_c", "0", "0 is dense"},
                                {"reduction_strategy", "atomic", "atomic, linear or tree"},
                                {"persistent_dp", "0", "1 keeps blocks for the whole tiles too"},
                                {"prec", "fp16", "fp16, bf16, fp8 or bf8"},
                                {"v", "1", "verify: 0 no, 1 on the CPU, 2 on the GPU"},
                                {"verify", "", "the same as -v"},
                                {"warmup", "50", "calls before the timed ones"},
                                {"repeat", "100", "timed calls"},
                                {"timer", "gpu", "gpu or cpu"},
                                {"init", "0", "0 random, 1 linear, 2 ones"},
                                {"flush_cache", "true", "before each timed call"},
                                {"json", "false", "print one JSON object"}});
  const Device device = flags.text("device").empty() ? Registry::built_in().best_device()
                                                     : Device(flags.text("device"));
  const Dispatcher dispatcher =
      device.is_simulator() ? Dispatcher(Registry::declared()) : Dispatcher();

  // As in Composable Kernel, an 8-bit float has the encoding that the matrix unit takes.
  const int precision = flags.choice("prec", {"fp16", "bf16", "fp8", "bf8"});
  const bool is_fnuz = precision >= 2 && device.arch() == "gfx942";
  const DType dtype = dtype_named(flags.text("prec") + (is_fnuz ? "_fnuz" : ""));
  const int m = flags.number("m"), n = flags.number("n"), k = flags.number("k");
  const auto reduction =
      Reduction(flags.choice("reduction_strategy", {"linear", "tree", "atomic"}));
  const Operation gemm =
      Gemm{.a = matrix(flags, "a", device, dtype, m, k),
           .b = matrix(flags, "b", device, dtype, k, n),
           .out = matrix(flags, "c", device, precision < 2 ? dtype : DType::fp16, m, n),
           .schedule = stream_k(reduction, flags.is_on("persistent_dp"))};
  const BenchmarkOptions options{flags.number("warmup"), flags.number("repeat", 1),
                                 Timer(flags.choice("timer", {"gpu", "cpu"})),
                                 flags.is_on("flush_cache")};
  int verify = flags.choice(flags.text("verify").empty() ? "v" : "verify", {"0", "1", "2"});
  if (verify == 2 && device == Device("cpu")) {
    std::fputs("warning: this is no GPU, so the CPU verifies\n", stderr);
    verify = 1;
  }
  const bool prints_json = flags.is_on("json");

  std::optional<Reference> reference;
  if (verify) reference.emplace(gemm, verify == 1 ? Reference::On::host : Reference::On::device);
  const Kernel kernel = dispatcher.run(gemm);
  const Validation validation = verify ? reference->check() : Validation();
  const Timing timing = benchmark(device, [&] { dispatcher.run(gemm); }, options);
  failures += !validation;

  const Problem problem = gemm.problem();
  if (!prints_json) {
    std::printf("%s on %s\n  %s\n", problem.key.c_str(), device.name().c_str(),
                kernel.name().c_str());
    print_timing(timing, problem);
    if (verify) std::printf("  %s\n", validation.text().c_str());
    return;
  }
  std::printf(R"({"problem": "%s", "device": "%s", "kernel": "%s", "valid": %s, "verified_on": %s)",
              problem.key.c_str(), device.name().c_str(), kernel.name().c_str(),
              !verify      ? "null"
              : validation ? "true"
                           : "false",
              !verify       ? "null"
              : verify == 1 ? R"("host")"
                            : R"("device")");
  if (device.is_simulator())
    return void(std::puts(R"(, "time_ms": null, "tflops": null, "gb_per_second": null})"));
  std::printf(", \"time_ms\": %g, \"tflops\": %g, \"gb_per_second\": %g}\n", timing.median_ms,
              timing.tflops(problem), timing.gb_per_second(problem));
}
