// Convolution's maps against brute force, and what its planner asks of a GPU.
#include <set>

#include "../../lib/conv/planner.hpp"
#include "ckt/host/selector_base.hpp"
#include "conv_plan_reader.hpp"

using namespace ckt;

namespace {

using Kind = Schedule::Kind;
constexpr auto kForward = ConvDirection::forward;
constexpr auto kByData = ConvDirection::backward_data;
constexpr auto kByWeight = ConvDirection::backward_weight;

// An implicit GEMM with tiles of this size each way.
const Kernel& kernel_for(const ConvParams& p, int tile) {
  static auto& kernels = *new LazyMap<std::string, Kernel>;
  constexpr const char* kLayouts[] = {"rcr", "rrr", "crr"};
  const std::string row = join(
      "name=any arch=gfx942 op=", conv_detail::name_of(p.direction), " dtype=", name_of(p.dtype),
      " layout=", kLayouts[static_cast<int>(p.direction)], " tile_m=", tile, " tile_n=", tile,
      " tile_k=", tile, " pipeline=compv3 wave_m=1 wave_n=1 steps_in_flight=1",
      " blocks_per_cu=1 threads=64 lds_bytes=0");
  return kernels.get(row, [&] { return Kernel(row); });
}

PlanReader& record(const ConvParams& p, Schedule schedule = {}) {
  PlanReader& reader = PlanReader::fresh(false);
  conv(reader, p, nullptr, {.kernel = &kernel_for(p, 64), .schedule = schedule});
  CHECK(!reader.holds_memory());
  return reader;
}

void check_result(const RandomProblem& problem, const std::vector<uint32_t>& expected, int seed) {
  if (problem.result() == expected) return;
  check::fail(__FILE__, __LINE__, join("seed ", seed, ": ", conv_key(problem.p)));
}

}  // namespace

TEST(a_phase_has_exactly_the_taps_that_meet_its_positions) {
  for_each_index({9, 5, 7, 7, 6, 1}, [](const Index& i) {
    const ConvAxis axis = axis_of(i[0] + 1, i[1] + 1, i[2] + 1, i[4], 30, i[3] + 1);
    const map::AxisTaps taps = map::AxisTaps::of(axis, kByData);
    for (int input = 0; input < axis.input; ++input) {
      std::set<std::pair<int, int>> expected, found;  // Taps and outputs.
      for (int tap = 0; tap < axis.filter; ++tap) {
        const int distance = input + axis.pad - tap * axis.dilation;
        if (distance % axis.stride == 0) expected.emplace(tap, distance / axis.stride);
      }
      const int phases = taps.phases.divisor, position = input / phases;
      CHECK(position < static_cast<int>(taps.positions.divisor));
      const map::TapRun run = taps.of_phase(input % phases);
      for (int u = 0; u < run.count; ++u) {
        found.emplace(run.first + u * run.filter_step,
                      run.origin + position * run.step + u * run.source_step);
      }
      CHECK(found == expected && run.count == std::ssize(expected));
    }
  });
}

TEST(phases_hold_at_the_greatest_strides_and_dilations) {
  const ConvAxis axis = axis_of(kMaxConvLength - 5, 2, 1'000'000'007, 5, 0, 999'999'937);
  const map::AxisTaps taps = map::AxisTaps::of(axis, kByData);
  const map::TapRun run = taps.of_phase(axis.dilation - axis.pad);
  CHECK(run.count == 1 && run.first == 1 && run.origin == 0);
  CHECK(taps.of_phase(axis.dilation).count == 0);
}

TEST(the_rows_of_all_phases_are_each_pixel_of_dx_once) {
  ConvParams p = layer(kByData, 2, 8, 8, axis_of(7, 3, 2, 1));
  p.rank = 3;
  p.axes[0] = axis_of(2, 1, 5);
  p.axes[1] = axis_of(4, 2, 3);
  const map::ConvPlan& plan = record(dense(p)).plans.at(0);
  CHECK(plan.geometry.phases == 2 * 3 * 2);
  std::vector<int> visits(2 * 2 * 4 * 7);
  for_each_index({plan.geometry.phases, plan.problem.m, 1, 1, 1, 1}, [&](const Index& i) {
    if (const int64_t pixel = plan.geometry.input_pixel(i[0], i[1]); pixel >= 0) ++visits.at(pixel);
  });
  CHECK(visits == std::vector<int>(visits.size(), 1));
}

TEST(plans_compute_the_convolution_for_any_strides_and_schedule) {
  const Schedule schedules[] = {{},
                                {.kind = Kind::data_parallel},
                                {.kind = Kind::split_k, .splits = 3},
                                {.kind = Kind::stream_k},
                                {.kind = Kind::stream_k, .reduction = Reduction::atomic}};
  for (int seed = 0; seed < 1500; ++seed) {
    const RandomProblem problem(seed, seed >= 1000);
    const std::vector<uint32_t> expected = problem.expected();
    conv(PlanReader::fresh(true), problem.p, nullptr,
         {.kernel = &kernel_for(problem.p, 8), .schedule = schedules[seed % 5]});
    check_result(problem, expected, seed);
  }
}

TEST(a_call_that_is_cut_gives_the_same_bits) {
  size_t cut_calls = 0;
  for (int seed = 0; seed < 600; ++seed) {
    const RandomProblem problem(seed);
    const std::vector<uint32_t> expected = problem.expected();
    PlanReader& reader = PlanReader::fresh(true);
    conv_detail::run_on_gpu(reader, Machine(target("gfx942"), 5),
                            candidate_of<conv_detail::Candidate>(kernel_for(problem.p, 8)),
                            {problem.p, {}}, {.kind = Kind::data_parallel}, nullptr, 1 + seed % 23);
    check_result(problem, expected, seed);
    cut_calls += reader.plans.size() > 1;
  }
  CHECK(cut_calls > 300);
}

TEST(no_launch_has_2_to_the_31_pixels) {
  for (const ConvDirection direction : kDirections) {
    for (const auto& [images, side] : {std::pair{70'000, 256}, {1, 70'000}}) {
      int64_t pixels = 0;
      for (const map::ConvPlan& plan :
           record(layer(direction, images, 8, 8, axis_of(side, 3, 1, 1))).plans) {
        if (plan.first_tile > 0) continue;
        const int64_t own = direction == kByWeight ? plan.problem.k : plan.problem.m;
        CHECK(own < int64_t{1} << 31 && plan.geometry.axes[1].axis.pad <= 2);
        // The kernel leaves slots, and so never has to store fp32.
        CHECK(direction != kByWeight || plan.partition.whole_tiles == 0);
        pixels += own;
      }
      CHECK(pixels == int64_t{images} * side * side);
    }
  }
}

TEST(copies_of_huge_tensors_take_several_grids) {
  const PlanReader& reader = record(dense(layer(kForward, 1, 8, 8, axis_of(70'000, 1)), true));
  int64_t rows = 0;
  for (const RearrangeParams& copy : reader.copies) rows += copy.rows;
  CHECK(reader.copies.size() > 2 && rows == int64_t{2} * 70'000 * 70'000);
}

TEST(channels_last_tensors_are_used_in_place) {
  for (const ConvDirection direction : kDirections) {
    const PlanReader& reader =
        record(layer(direction, 4, 16, 32, axis_of(9, 3, 2, 1), 2), {.kind = Kind::data_parallel});
    CHECK(reader.ops == conv_detail::name_of(direction) && reader.bytes == 0);
  }
}

TEST(workspace_is_one_copy_of_each_tensor_whatever_the_filter) {
  for (const ConvDirection direction : kDirections) {
    const ConvParams p = dense(layer(direction, 4, 16, 32, axis_of(50, 7, 1, 3)), true);
    const PlanReader& reader = record(p, {.kind = Kind::data_parallel});
    CHECK(reader.ops ==
          join("rearrange rearrange ", conv_detail::name_of(direction), " rearrange"));
    CHECK(reader.bytes == 2 * (4 * 50 * 50 * (16 + 32) + 7 * 7 * 16 * 32));
  }
}

TEST(a_copy_leaves_out_what_a_strided_1x1_filter_skips) {
  const PlanReader& reader = record(dense(layer(kForward, 4, 16, 32, axis_of(14, 1, 2)), true));
  CHECK(reader.bytes == 2 * 4 * 7 * 7 * (16 + 32));
  CHECK(reader.plans.at(0).geometry.source_lengths[2] == 4 * 7 * 7);
}

TEST(backward_weight_splits_its_sum_within_two_slots_a_worker) {
  const ConvParams p = layer(kByWeight, 256, 64, 64, axis_of(56, 3, 1, 1));
  for (const Schedule schedule : {Schedule{}, Schedule{.kind = Kind::split_k, .splits = 4000}}) {
    const PlanReader& reader = record(p, schedule);
    CHECK(reader.ops.starts_with("conv_backward_weight reduce"));
    CHECK(reader.plans[0].partition.units() > 150 && reader.bytes <= 2 * 304 * 64 * 64 * 4);
  }
}

TEST(a_pointwise_problem_is_one_axis_where_strides_allow) {
  ConvParams p = layer(kForward, 4, 16, 32, axis_of(9, 1));
  const auto lengths = [](const ConvParams& problem) {
    const int32_t* of_source = record(problem).plans.at(0).geometry.source_lengths;
    return std::vector(of_source, of_source + kConvAxes);
  };
  CHECK(lengths(p) == std::vector{1, 1, 4 * 81});
  CHECK(lengths(dense(p, true)) == std::vector{1, 1, 4 * 81});
  p.x.entry_stride *= 2;
  CHECK(lengths(p) == std::vector{1, 1, 81});
}

TEST(a_call_that_fails_has_launched_nothing) {
  const ConvParams p = dense(layer(kByWeight, 64, 3, 5, axis_of(30, 3)), true);
  for (int step = 0;; ++step) {
    PlanReader& reader = PlanReader::fresh(false);
    reader.steps_to_failure = step;
    try {
      conv(reader, p, nullptr, {.kernel = &kernel_for(p, 64)});
      CHECK(step >= 8 && reader.ops == "rearrange rearrange conv_backward_weight reduce rearrange");
      return;
    } catch (const DeviceError&) {
      CHECK(reader.ops.empty() && !reader.holds_memory());
    }
  }
}
