// Tensors, the operations' arguments, and the reference: on the CPU, in the simulator, on any GPU.
#include <cmath>

#include "check.hpp"
#include "ckt/dispatcher.hpp"

using namespace ckt::dispatcher;
using Values = std::vector<double>;
using std::invalid_argument;

DECL_KERNEL(Signature().dtype("fp16").layout("any"), Algorithm().tile(64, 64, 64), ANY);

static const Device cpu("cpu");

static std::vector<Device> devices() {
  std::vector<Device> all = Device::all();
  // A GPU that the build is not for.
  std::erase_if(all, [](Device device) {
    return device.is_gpu() && Registry::declared().filter("arch", device.arch()).size() == 0;
  });
  all.push_back(Device("sim:gfx942"));
  return all;
}

static Dispatcher dispatcher_for(Device device) {
  return device == cpu ? Dispatcher() : Dispatcher(Registry::declared());
}

static Tensor drawn(Shape shape, DType dtype = DType::fp16, Device device = cpu) {
  static uint64_t seed = 0;
  return Tensor::random(device, dtype, shape, ++seed);
}

static Attention small_attention() {
  return {drawn({2, 4, 5, 8}), drawn({2, 2, 7, 8}), drawn({2, 2, 7, 8}), drawn({2, 4, 5, 8})};
}

TEST(views_share_elements) {
  for (const Device device : devices()) {
    const Tensor whole(device, DType::int32, {2, 3}, {0, 1, 2, 3, 4, 5});
    CHECK(whole.transposed().values() == Values{0, 3, 1, 4, 2, 5});
    whole.slice(-1, 1, 2).assign({7, 8});
    CHECK(whole.values() == Values{0, 7, 2, 3, 8, 5});
    const void* last = static_cast<int32_t*>(whole.data()) + 5;
    CHECK(Tensor::view(device, last, DType::int32, {2, 2}, {0, -2}).values() == Values{5, 3, 5, 3});
    CHECK(whole.slice(0, 2, 2).values().empty() && Device(device.name()) == device);
  }
  CHECK_THROWS(invalid_argument, "no negative size", Tensor(cpu, DType::fp16, {2, -1}));
  CHECK_THROWS(invalid_argument, "2^56", Tensor(cpu, DType::fp16, {1 << 30, 1 << 30, 1 << 30}));
  CHECK_THROWS(invalid_argument, "needs 2", Tensor(cpu, DType::fp16, {2}, {1, 2, 3}));
  CHECK_THROWS(invalid_argument, "each of 2 dimensions once", drawn({2, 2}).permuted({0, 0}));
  CHECK_THROWS(invalid_argument, "other than zero", Tensor::view(cpu, nullptr, DType::fp16, {1}));
}

TEST(values_round_to_nearest_even_and_bytes_saturate) {
  const auto stored = [](DType dtype, Values values) {
    return Tensor(cpu, dtype, {std::ssize(values)}, values).values();
  };
  CHECK(stored(DType::fp8, {17, 19, -1e9, 0x1p-10, 0x1p-9}) == Values{16, 20, -448, 0, 0x1p-9});
  CHECK(stored(DType::fp8_fnuz, {1e9, -1e-9, 0.3}) == Values{240, 0, 0.3125});
  CHECK(stored(DType::bf8, {1e9, 5.5}) == Values{57344, 6});
  CHECK(stored(DType::int8, {2.5, -300}) == Values{2, -128});
  CHECK(std::isnan(stored(DType::bf8_fnuz, {NAN})[0]));
}

TEST(gemm_gives_known_numbers) {
  for (const Device device : devices()) {
    const Gemm gemm{.a = Tensor(device, DType::fp16, {2, 2}, {1, 2, 3, 4}),
                    .b = Tensor(device, DType::fp16, {2, 2}, {5, 6, 7, 8}),
                    .out = Tensor(device, DType::fp32, {2, 2}),
                    .bias = Tensor(device, DType::fp32, {2}, {-40, 1}),
                    .alpha = 2,
                    .activation = Activation::relu};
    CHECK(dispatcher_for(device).validate(gemm));
    CHECK(gemm.out.values() == Values{0, 45, 46, 101});
  }
}

TEST(gemm_takes_batches_scales_and_terms) {
  for (const Device device : devices()) {
    const auto draw = [&](Shape shape, DType dtype = DType::fp16) {
      return drawn(shape, dtype, device);
    };
    Gemm gemm{.a = draw({3, 33, 40}),
              .b = draw({40, 21}),
              .out = draw({3, 21, 33}).transposed(),
              .d = {draw({33, 1}), draw({3, 1, 21}, DType::fp32)},
              .scale_a = draw({33, 1}, DType::fp32),
              .scale_b = draw({}, DType::fp32),
              .beta = 0.5,
              .d_op = DOp::multiply,
              .activation = Activation::silu};
    gemm.c = gemm.out;
    CHECK(dispatcher_for(device).validate(gemm).checked == 3 * 33 * 21);
    CHECK(dispatcher_for(device).validate(gemm));
    CHECK(dispatcher_for(device).validate(
        Gemm{draw({2, 1, 5, 9}), draw({3, 9, 4}), draw({2, 3, 5, 4})}));
    for (const Shape& size : {Shape{0, 4, 4}, {4, 0, 4}, {4, 4, 0}, {1, 1, 1}}) {
      CHECK(dispatcher_for(device).validate(
          Gemm{draw({size[0], size[2]}), draw({size[2], size[1]}), draw({size[0], size[1]})}));
    }
    if (device == cpu) continue;
    const Reference reference(gemm, Reference::On::device);
    dispatcher_for(device).run(gemm);
    CHECK(reference.check());
    gemm.out.slice(0, 2, 3).slice(1, 5, 6).slice(2, 1, 2).fill(9);
    CHECK(reference.check().wrong == 1 && reference.check().index == (2 * 33 + 5) * 21 + 1);
  }
  CHECK(Dispatcher().validate(Gemm{.a = drawn({9, 300}, DType::fp8),
                                   .b = drawn({300, 200}, DType::bf8),
                                   .out = drawn({9, 200}, DType::bf16),
                                   .scale_a = drawn({9, 3}, DType::fp32),
                                   .scale_b = drawn({3, 2}, DType::fp32)}));
  CHECK(Dispatcher().validate(
      Gemm{drawn({9, 70}, DType::int8), drawn({70, 5}, DType::int8), drawn({9, 5}, DType::int32)}));
}

// Each runs something slightly other than what the reference was made for.
TEST(the_reference_finds_small_faults) {
  const auto is_found = [](const Operation& meant, const Operation& run) {
    CHECK(Dispatcher().validate(meant));
    const Reference reference(meant);
    const Validation unwritten = reference.check();
    CHECK(unwritten.wrong == unwritten.checked);
    Dispatcher().run(run);
    return !reference.check();
  };
  const Gemm gemm{drawn({16, 512}), drawn({512, 16}), drawn({16, 16})};
  CHECK(is_found(gemm, Gemm{.a = gemm.a, .b = gemm.b, .out = gemm.out, .alpha = 1.002f}));

  const Conv conv{.x = drawn({1, 6, 4}),
                  .w = drawn({3, 2, 4}),
                  .y = drawn({1, 6, 3}),
                  .padding = {1},
                  .padding_right = {0}};
  Conv shifted = conv;
  std::swap(shifted.padding, shifted.padding_right);
  CHECK(is_found(conv, shifted));

  Attention attention = small_attention(), sharper = attention;
  sharper.scale = 1.02 / std::sqrt(8);
  CHECK(is_found(attention, sharper));

  attention.lse = drawn({2, 4, 5}, DType::fp32);
  Dispatcher().run(attention);
  const AttentionBackward backward{attention, drawn({2, 4, 5, 8}), drawn({2, 4, 5, 8}),
                                   drawn({2, 2, 7, 8}), drawn({2, 2, 7, 8})};
  AttentionBackward other = backward;
  other.forward.scale = sharper.scale;
  CHECK(is_found(backward, other));
}

TEST(wrong_arguments_are_named) {
  const Tensor a = drawn({4, 8}), b = drawn({8, 6}), out = drawn({4, 6});
  CHECK_THROWS(invalid_argument, "out is absent", Operation(Gemm{a, b}));
  CHECK_THROWS(invalid_argument, "b has shape (4, 8), but must have a row",
               Operation(Gemm{a, a, out}));
  CHECK_THROWS(invalid_argument, "must have shape (4, 6)", Operation(Gemm{a, b, out.transposed()}));
  CHECK_THROWS(TypeError, "b has type bf16, but must have fp16",
               Operation(Gemm{a, drawn({8, 6}, DType::bf16), out}));
  CHECK_THROWS(invalid_argument, "bias has shape (4,)", Operation(Gemm{a, b, out, drawn({4})}));
  CHECK_THROWS(invalid_argument, "b is on sim:gfx942",
               Operation(Gemm{a, drawn({8, 6}, DType::fp16, Device("sim:gfx942")), out}));
  CHECK_THROWS(invalid_argument, "splits is 0",
               Operation(Gemm{.a = a, .b = b, .out = out, .schedule = split_k(0)}));
  CHECK_THROWS(invalid_argument, "no elements coincide",
               Operation(Gemm{a, b, Tensor::view(cpu, out.data(), DType::fp16, {4, 6}, {1, 1})}));
  const Tensor wide = drawn({4, 14});
  CHECK_THROWS(invalid_argument, "out overlaps a",
               Operation(Gemm{wide.slice(1, 0, 8), b, wide.slice(1, 7, 13)}));
  CHECK(Dispatcher().validate(Gemm{wide.slice(1, 0, 8), b, wide.slice(1, 8, 14)}));

  const Tensor x = drawn({1, 5, 5, 4}), w = drawn({6, 3, 3, 4});
  CHECK_THROWS(invalid_argument, "must have shape (1, 3, 3, 6)",
               Operation(Conv{.x = x, .w = w, .y = drawn({1, 5, 5, 6})}));
  CHECK_THROWS(invalid_argument, "groups is 4", Conv{.x = x, .w = w, .groups = 4}.y_shape());
  CHECK_THROWS(invalid_argument, "stride is 0", Conv{.x = x, .w = w, .stride = {0}}.y_shape());
  CHECK_THROWS(invalid_argument, "span at most", Conv{.x = x, .w = w, .dilation = {3}}.y_shape());

  Attention attention = small_attention();
  CHECK_THROWS(invalid_argument, "lse is absent", Operation(AttentionBackward{attention}));
  attention.bias = drawn({5, 6});
  CHECK_THROWS(invalid_argument, "does not broadcast to (2, 4, 5, 7)", Operation{attention});
  attention.bias = {};
  attention.dropout = NAN;
  CHECK_THROWS(invalid_argument, "dropout is", Operation{attention});
}

TEST(indices_on_the_host_are_checked_before_anything_is_written) {
  const AttentionKvCache cached{.attention = small_attention(),
                                .cache_lengths = Tensor(cpu, DType::int64, {2}, {3, 13}),
                                .k_new = drawn({2, 2, 2, 8}),
                                .v_new = drawn({2, 2, 2, 8}),
                                .block_table = Tensor(cpu, DType::int32, {2, 2}, {0, -1, 1, 2})};
  const Values before = cached.attention.k.values();
  CHECK_THROWS(invalid_argument, "cache_lengths[1] is 13, but must be from 0 to 12",
               Dispatcher().run(cached));
  cached.cache_lengths.assign({3, 6});
  CHECK_THROWS(invalid_argument, "block_table[3] is 2", Dispatcher().run(cached));
  CHECK(cached.attention.k.values() == before);
  cached.cache_lengths.assign({3, 5});
  CHECK(Dispatcher().validate(cached) && cached.attention.k.values() != before);
}

TEST(a_benchmark_makes_the_calls_that_it_is_asked_for) {
  for (const Device device : devices()) {
    const Dispatcher dispatcher = dispatcher_for(device);
    const Tensor a = drawn({32, 32}, DType::fp16, device);
    const Operation gemm = Gemm{a, a, Tensor(device, DType::fp16, {32, 32})};
    for (const Timer timer : {Timer::gpu, Timer::cpu}) {
      int calls = 0;
      const auto call = [&] { dispatcher.run(gemm), ++calls; };
      const Timing timing = benchmark(device, call, {2, 3, timer, device.is_gpu()});
      CHECK(calls == (device.is_simulator() ? 1 : 5));
      CHECK(device.is_simulator() ? std::isnan(timing.tflops(gemm.problem()))
                                  : 0 < timing.min_ms && timing.median_ms <= timing.max_ms);
    }
  }
}
