#include "cpu.hpp"

#include "ckt/cpu/support.hpp"
#include "cpu_work.hpp"

namespace ckt::conv_detail {
namespace {

struct CpuLaunch {
  const ConvParams& problem;
  int32_t splits;
};

// What the costs follow from, for each pixel of y.
struct Shape {
  Shape(const ConvParams& problem, bool is_direct)
      : is_by_weight(problem.direction == ConvDirection::backward_weight),
        groups(problem.groups),
        channels(problem.channels),
        columns(problem.filters),
        x_taps(problem.axes[2].filter),
        y_taps(1.0 * problem.axes[0].filter * problem.axes[1].filter) {
    const ConvAxis &y = problem.axes[1], &x = problem.axes[2];
    lines = 1.0 * problem.axes[0].filter * smaller(y.stride, y.filter);
    x_phases = smaller(x.stride, x.filter);
    if (problem.direction != ConvDirection::backward_data) return;
    std::swap(channels, columns);
    results = lines / larger(problem.axes[0].filter, 1) * x_phases;
    if (is_direct || !folds_taps(problem)) return;
    columns *= x_taps;
    x_taps = x_phases = 1;
  }

  bool is_by_weight;
  double groups, channels, columns;
  double x_taps, y_taps;
  // The copies of the source that the taps need along z and y, and along x.
  double lines, x_phases;
  double results = 1;
};

double units_of(double count, double unit) {
  return static_cast<double>(static_cast<int64_t>((count + unit - 1) / unit));
}

// Cycles of a core that issues two vector multiply-adds in each. Part of a vector is slow to move.
double packed_cycles(const Shape& shape, int lanes, int per_word, bool has_matrix_unit) {
  const auto moving = [&](double count) {
    return 2 * units_of(count, lanes) + (units_of(count, lanes) * lanes == count ? 0 : 10);
  };
  const double words = units_of(shape.channels, per_word), row = shape.x_taps * words;
  const double vectors = units_of(shape.is_by_weight ? row * per_word : shape.columns, lanes);
  const double others = shape.is_by_weight ? shape.columns / per_word : row;
  // A strip of few filters waits on its own sums, and takes nearly as long as one of six.
  const double steps = shape.is_by_weight ? 6 * units_of(shape.columns, 6) / per_word : row;
  const double products =
      has_matrix_unit ? 1.5 * vectors * units_of(others, lanes) : steps * larger(vectors, 1.4) / 2;
  // Backward weight copies the rows again, into panels.
  const double copying =
      (shape.is_by_weight ? 1.5 : 1) * (shape.x_phases * moving(words) + 2 * units_of(row, lanes));
  return shape.groups * (shape.y_taps * products + shape.lines * copying +
                         shape.results * (4 + moving(shape.columns)));
}

double direct_cycles(const Shape& shape, int lanes) {
  const double spreading =
      cpu::rotates_groups(shape.channels, shape.columns, lanes)
          ? 1
          : shape.channels * units_of(shape.channels, larger(shape.columns, 1.0));
  return units_of(shape.groups * shape.columns, lanes) *
         (0.6 * shape.y_taps * shape.x_taps * shape.channels +
          shape.lines * shape.x_phases * (2 + 2 * spreading) + 4 * shape.results);
}

double cycles_of_set(std::string_view isa, bool is_direct, const Shape& shape) {
  const auto cycles = [&](int lanes, int per_word) {
    return 1 +
           (is_direct ? direct_cycles(shape, lanes) : packed_cycles(shape, lanes, per_word, false));
  };
  if (isa == "amx_bf16") return 1 + packed_cycles(shape, 16, 2, true);
  if (isa == "avx512_bf16") return cpu::has_slow_bf16_pairs() ? 1.5 * cycles(16, 1) : cycles(16, 2);
  // As for GEMM, each set is charged at least what the next wider one is.
  double total = 0;
  for (int lanes = 16; lanes >= (isa == "avx512" ? 16 : (isa == "avx2" ? 8 : 4)); lanes /= 2) {
    total = larger(1.01 * total, cycles(lanes, 1));
  }
  return total;
}

bool groups_follow_on(const ImageRef& image, int64_t channels) {
  return channels <= 1 || image.group_stride == channels * image.channel_stride;
}

}  // namespace

const char* cpu_refusal(const Candidate& kernel, const Request& request) {
  if (!kernel.is_direct_on_cpu) return nullptr;
  const ConvParams& p = request.problem;
  const int32_t channels = p.direction == ConvDirection::backward_data ? p.filters : p.channels;
  static_assert(cpu::kMostDirectChannels == 16 && cpu::kMostDirectProducts == 4096);
  if (channels > cpu::kMostDirectChannels) {
    return p.direction == ConvDirection::backward_data ? "it takes at most 16 filters in a group"
                                                       : "it takes at most 16 channels in a group";
  }
  if (channels * taps_of(p) > cpu::kMostDirectProducts) {
    return "it takes at most 4096 weights, of all taps together, for each channel of an image";
  }
  if (p.groups > 1 && !(groups_follow_on(p.x, p.channels) && groups_follow_on(p.y, p.filters))) {
    return "it needs each group's channels to follow on from those of the one before";
  }
  return nullptr;
}

// Neither the schedule nor the order of the kernels' times depends on `threads`.
Estimate cpu_estimate(const Candidate& kernel, const Request& request, const Schedule& wanted,
                      int threads) {
  constexpr double kCyclesPerSecond = 3.5e9, kCyclesOfCall = 4000;
  const ConvParams& problem = request.problem;
  int32_t splits = 1;
  if (problem.direction == ConvDirection::backward_weight) {
    if (wanted.kind == Schedule::Kind::split_k) {
      splits = larger(wanted.splits, 1);
    } else if (wanted.kind != Schedule::Kind::data_parallel) {
      splits = automatic_weight_splits(problem);
    }
  }
  const double cycles =
      larger(output_pixels(problem), 1.0) *
      cycles_of_set(kernel.isa, kernel.is_direct_on_cpu, Shape(problem, kernel.is_direct_on_cpu));
  return {(kCyclesOfCall + cycles / larger(threads, 1)) / kCyclesPerSecond,
          {.kind = splits > 1 ? Schedule::Kind::split_k : Schedule::Kind::data_parallel,
           .splits = splits}};
}

void run_on_cpu(Device& device, const Candidate& kernel, const Request& request,
                const Schedule& schedule) {
  const CpuLaunch launch = {request.problem, schedule.splits};
  device.launch(*kernel.kernel, {1, &launch, sizeof(launch), nullptr, {}});
}

}  // namespace ckt::conv_detail

void ckt::cpu::run_conv(const ConvKernel& kernel, const void* launch) {
  using namespace conv_detail;
  const auto& [given, splits] = *static_cast<const CpuLaunch*>(launch);
  if (has_no_products(given)) return write_empty_sums(kernel, given);
  const ConvParams problem = with_fewest_axes(given);
  if (problem.direction != ConvDirection::backward_weight) return convolve_on_cpu(kernel, problem);
  sum_weights_on_cpu(kernel, problem, splits);
}
