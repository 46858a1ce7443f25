#include "implicit_gemm.hpp"

#include "parts.hpp"

namespace ckt::conv_detail {
namespace {

using Direction = ConvDirection;
using Kind = Schedule::Kind;

// No memory holds such a tensor, and it would be cut into thousands of launches.
constexpr double kMaxPixelsOfCall = 0x1p42;

// Of one group.
double bytes_spanned(const Tensor& tensor) {
  double last = (tensor.entries - 1.0) * tensor.entry_stride + tensor.channels;
  for (int a = 0; a < kConvAxes; ++a) last += (tensor.lengths[a] - 1.0) * tensor.axis_strides[a];
  return last * size_of(tensor.dtype);
}

map::ConvGeometry geometry_of(const Candidate& kernel, const ConvParams& part) {
  const bool gathers_y = part.direction == Direction::backward_data;
  map::ConvGeometry geometry{};
  geometry.source = gathers_y ? part.y : part.x;
  if (part.direction != Direction::backward_weight) geometry.filter = part.w;
  geometry.source_channels = gathers_y ? part.filters : part.channels;
  geometry.tap_pitch = FastDivisor::of(tap_pitch_of(kernel, part));
  geometry.phases = 1;
  const Tensor other = part.direction == Direction::backward_weight ? y_of(part) : w_of(part);
  geometry.may_be_far =
      larger(bytes_spanned(gathers_y ? y_of(part) : x_of(part)), bytes_spanned(other)) >= 0x1p30;
  for (int a = 0; a < kConvAxes; ++a) {
    geometry.axes[a] = map::AxisTaps::of(part.axes[a], part.direction);
    geometry.source_lengths[a] = gathers_y ? part.axes[a].output : part.axes[a].input;
    geometry.phases *= geometry.axes[a].phases.divisor;
  }
  return geometry;
}

int64_t most_taps_of_a_phase(const map::ConvGeometry& geometry) {
  int64_t taps = 1;
  for (const map::AxisTaps& along : geometry.axes) {
    taps *= along.phases.divisor == 1 ? along.of_phase(0).count
                                      : ceil_div(along.axis.filter, along.period.divisor);
  }
  return taps;
}

MatrixRef matrix_of(const Tensor& tensor, int64_t row_stride, int64_t column_stride) {
  return {.data = tensor.data,
          .row_stride = row_stride,
          .column_stride = column_stride,
          .dtype = tensor.dtype,
          .batch_strides = {tensor.groups > 1 ? tensor.group_stride : 0, 0}};
}

void mark_alignment(MatrixRef& view, const GemmParams& gemm) {
  view.rows_are_aligned = Lines::of(view, gemm.m, gemm.n, 'r', gemm.batch).start_aligned();
}

GemmParams gemm_of(const ConvParams& part, const map::ConvGeometry& geometry) {
  constexpr int kLast = kConvAxes - 1;
  int64_t pixels = part.images;
  for (const map::AxisTaps& along : geometry.axes) pixels *= along.positions.divisor;
  const int64_t tap_pitch = geometry.tap_pitch.divisor;
  const auto taps = static_cast<int64_t>(taps_of(part));
  const Tensor result = result_of(part);

  GemmParams gemm;
  gemm.a.dtype = gemm.b.dtype = part.dtype;
  gemm.batch[0] = part.groups;
  gemm.batch[1] = geometry.phases;
  Epilogue& epilogue = gemm.epilogue;
  if (part.direction == Direction::backward_weight) {
    const Tensor dy = y_of(part);
    gemm.m = part.filters;
    gemm.n = taps * tap_pitch;
    gemm.k = pixels;
    gemm.a = matrix_of(dy, 1, dy.axis_strides[kLast]);
    epilogue.out = matrix_of(result, result.entry_stride, 1);
  } else {
    const bool is_forward = part.direction == Direction::forward;
    gemm.m = pixels;
    gemm.n = result.channels;
    gemm.k = (is_forward ? taps : most_taps_of_a_phase(geometry)) * tap_pitch;
    epilogue.out = matrix_of(result, result.axis_strides[kLast], 1);
    if (is_forward) set_bias_and_activation(epilogue, part);
  }
  // One row of a phase may be any of dx's.
  GemmParams all = gemm;
  if (geometry.phases > 1) all.m = 2;
  mark_alignment(epilogue.out, all);
  if (epilogue.bias.data) mark_alignment(epilogue.bias, all);
  return gemm;
}

tiled::Shape shape_of(const Candidate& kernel, const ConvParams& part, const GemmParams& gemm) {
  const GatherCosts& costs = costs_of(kernel);
  const bool has_phases = gemm.batch[1] > 1, is_plain = is_pointwise(part);
  const bool is_by_weight = part.direction == Direction::backward_weight;
  // Lines start where a group's channels of a pixel or a tap do.
  return {.m = gemm.m,
          .k = gemm.k,
          .pitch_a = part.direction == Direction::forward ? part.channels : part.filters,
          .pitch_b = part.channels,
          .out_bytes = size_of(part.dtype) * (has_phases ? costs.phase_stores : 1),
          .stores_plainly = !gemm.epilogue.bias.data && !has_phases &&
                            gemm.epilogue.activation == Activation::none &&
                            (is_by_weight || gemm.n % 8 == 0),
          .load_cost = is_plain ? 1 : costs.loads,
          .step_cost = is_plain ? 1 : costs.step};
}

}  // namespace

const GatherCosts& costs_of(const Candidate& kernel) {
  return kernel.style == Style::tma ? kTmaCosts : kWaveCosts;
}

void set_bias_and_activation(Epilogue& epilogue, const ConvParams& problem) {
  epilogue.activation = problem.activation;
  epilogue.clamp_low = problem.clamp_low;
  epilogue.clamp_high = problem.clamp_high;
  if (!problem.bias) return;
  epilogue.bias = {
      .data = const_cast<void*>(problem.bias),
      .column_stride = problem.bias_stride,
      .dtype = problem.bias_dtype,
      .batch_strides = {problem.groups > 1 ? problem.filters * problem.bias_stride : 0, 0}};
}

ImplicitGemm::ImplicitGemm(const Candidate& kernel, const ConvParams& part)
    : geometry(geometry_of(kernel, part)),
      gemm(gemm_of(part, geometry)),
      tiles(1.0 * kernel.tile_rows(gemm.m) * kernel.tile_columns(gemm.n) * gemm.matrices()),
      shape(shape_of(kernel, part, gemm)) {}

const char* size_refusal(const Candidate& kernel, const ConvParams& problem) {
  if (taps_of(problem) * tap_pitch_of(kernel, problem) > kMaxPixels) {
    return "its 31-bit coordinates cannot cover the taps and channels of one filter";
  }
  if (larger(input_pixels(problem), output_pixels(problem)) > kMaxPixelsOfCall) {
    return "a tensor has over 2^42 pixels";
  }
  return nullptr;
}

Schedule allowed_schedule(const Candidate& kernel, const ImplicitGemm& part, const Schedule& wanted,
                          bool is_summed) {
  const bool by_tma = kernel.style == Style::tma;
  if (part.geometry.phases > 1) {
    return {.kind = Kind::data_parallel, .persistent = by_tma || wanted.persistent};
  }
  // Only `reduce` is sure to add to sums in fp32, so every tile must pass through it.
  if (is_summed) return {.kind = Kind::split_k, .splits = larger(wanted.splits, 2)};
  Schedule schedule = wanted;
  if (wanted.kind == Kind::data_parallel || wanted.kind == Kind::stream_k) {
    schedule.persistent |= by_tma;
  }
  return schedule;
}

}  // namespace ckt::conv_detail
