// Convolution as a C++ program uses it, with no Python; and what selection chooses.
#include "check.hpp"
#include "ckt/host/errors.hpp"
#include "conv_problems.hpp"

using namespace ckt;

namespace {

using Kind = Schedule::Kind;
constexpr auto kForward = ConvDirection::forward;
constexpr auto kByData = ConvDirection::backward_data;
constexpr auto kByWeight = ConvDirection::backward_weight;

Decision choice(const char* arch, const ConvParams& problem, const ConvOptions& options = {}) {
  return select_conv({target(arch), 0}, problem, options);
}

}  // namespace

TEST(conv_runs_the_kernel_that_select_names) {
  std::vector<float> x{1, 2, 3, 4, 5}, w{1, 0, -2}, y(3);
  const float bias = 4;
  const ConvParams problem{
      .rank = 1,
      .images = 1,
      .channels = 1,
      .filters = 1,
      .axes = {{}, {}, {.input = 5, .output = 3, .filter = 3, .stride = 2, .pad = 1}},
      .x = {.data = x.data(), .axis_strides = {0, 0, 1}},
      .w = {.data = w.data(), .axis_strides = {0, 0, 1}},
      .y = {.data = y.data(), .axis_strides = {0, 0, 1}},
      .bias = &bias,
      .activation = Activation::relu};
  conv(cpu_device(), problem, nullptr);
  CHECK(y == std::vector<float>{0, 0, 8});
  CHECK(last_kernel() == choice("cpu", problem).kernel);
}

TEST(the_cpu_takes_any_strides_in_every_direction) {
  for (int seed = 0; seed < 300; ++seed) {
    const RandomProblem problem(seed, seed >= 200);
    const std::vector<uint32_t> expected = problem.expected();
    conv(cpu_device(), problem.p, nullptr);
    CHECK(problem.result() == expected);
  }
}

TEST(bad_sizes_are_refused) {
  const auto with = [](auto change) {
    ConvParams p = layer(kByData, 1, 8, 8, axis_of(8, 3));
    change(p);
    conv(cpu_device(), p, nullptr);
  };
  using Bad = std::invalid_argument;
  CHECK_THROWS(Bad, "stride is 0", with([](ConvParams& p) { p.axes[2].stride = 0; }));
  CHECK_THROWS(Bad, "groups is 0", with([](ConvParams& p) { p.groups = 0; }));
  CHECK_THROWS(Bad, "padded length", with([](ConvParams& p) { p.axes[1].dilation = 1 << 29; }));
  CHECK_THROWS(Bad, "axis 1 is in use", with([](ConvParams& p) { p.rank = 1; }));
  CHECK_THROWS(Bad, "takes no bias", with([](ConvParams& p) { p.bias = &p; }));
  CHECK_THROWS(TypeError, "dtype is int8", with([](ConvParams& p) { p.dtype = DType::int8; }));
}

TEST(a_kernel_of_another_op_or_target_is_refused) {
  const ConvParams p = layer(kForward, 1, 8, 8, axis_of(8, 3));
  const Kernel* backward = choice("cpu", layer(kByData, 1, 8, 8, axis_of(8, 3))).kernel;
  CHECK_THROWS(UnsupportedError, "conv_backward_data",
               conv(cpu_device(), p, nullptr, {.kernel = backward}));
  CHECK_THROWS(UnsupportedError, "it is for gfx942",
               conv(cpu_device(), p, nullptr, {.kernel = choice("gfx942", p).kernel}));
}

TEST(every_target_serves_every_problem_and_explains_the_rest) {
  for (const Target& known : targets()) {
    for (int seed = 0; seed < 60; ++seed) {
      const RandomProblem problem(seed, seed >= 45);
      const Explanation told = explain_conv({known, 0}, problem.p);
      CHECK(told.decision && told.decision->kernel == told.verdicts.front().kernel);
      for (const Verdict& verdict : told.verdicts) {
        CHECK(verdict.seconds > 0 &&
              verdict.refusal.empty() == (verdict.seconds < Estimate::kNever));
      }
    }
  }
}

TEST(a_key_says_what_is_not_the_default) {
  ConvParams p = layer(kForward, 8, 16, 32, axis_of(56, 3));
  CHECK(conv_key(p) == "conv 8x56x56x16,32x3x3x16 bf16");
  p.groups = 4;
  p.axes[1] = axis_of(56, 3, 2, 1);
  p.axes[2] = axis_of(40, 2, 1, 0, 2, 2);
  p.bias = &p;
  p.activation = Activation::silu;
  CHECK(conv_key(dense(p, true), {.schedule = {.kind = Kind::split_k, .splits = 4}}) ==
        "conv 8x64x56x40,128x16x3x2 bf16 stride=2x1 padding=1x0:2 dilation=1x2 groups=4 "
        "layout=nchw bias=1 activation=silu schedule=split_k:4");
}

TEST(backward_weight_shares_its_few_tiles_and_phases_share_none) {
  for (const char* arch : {"gfx942", "sm_90a"}) {
    const Kind kind =
        choice(arch, layer(kByWeight, 256, 128, 128, axis_of(28, 3, 1, 1))).schedule.kind;
    CHECK(kind == Kind::split_k || kind == Kind::stream_k);
    const ConvOptions split{.schedule = {.kind = Kind::split_k, .splits = 4}};
    CHECK(choice(arch, layer(kByData, 1, 128, 128, axis_of(8, 3, 1, 1)), split).schedule.splits ==
          4);
    CHECK(choice(arch, layer(kByData, 1, 128, 128, axis_of(8, 3, 2, 1)), split).schedule.kind ==
          Kind::data_parallel);
  }
}

TEST(estimates_count_copies_and_no_zeros_between_strides) {
  for (const char* arch : {"gfx942", "sm_90a"}) {
    const ConvParams p = layer(kForward, 256, 256, 256, axis_of(30, 3, 2));
    CHECK(choice(arch, dense(p, true)).seconds > 1.2 * choice(arch, p).seconds);
    CHECK(explain_conv({target(arch), 0}, dense(p, true)).verdicts.front().remark ==
          "copies both inputs and the result");
    CHECK(choice(arch, layer(kByData, 256, 256, 256, p.axes[2])).seconds <
          2.5 * choice(arch, p).seconds);
  }
}

TEST(hopper_takes_its_own_kernels_for_wide_layers) {
  for (const ConvDirection direction : kDirections) {
    for (const ConvAxis& axis : {axis_of(14, 3, 1, 1), axis_of(35, 3, 2), axis_of(7, 1)}) {
      const ConvParams p = layer(direction, 256, 192, 512, axis);
      CHECK(choice("sm_90a", p).kernel->row.text("pipeline") == "tma");
      CHECK(choice("sm_90a", dense(p, true)).kernel->row.text("pipeline") == "tma");
    }
  }
}
