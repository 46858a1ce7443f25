#include "placement.hpp"

#include "ckt/map/gemm_plan.hpp"
#include "narrow_patches.hpp"

namespace ckt::conv_detail {
namespace {

using Direction = ConvDirection;

// What a copy engine's strides, and a wave's offsets within one step of dy, may span.
constexpr double kMaxTmaBytes = 0x1p40;
constexpr double kMaxWaveBytes = 0x1p30;

bool is_readable(const Candidate& kernel, const Tensor& tensor, bool as_matrix) {
  if (!tensor.has_vectors() || tensor.least_stride() < 0) return false;
  const double bytes = size_of(tensor.dtype);
  if (as_matrix) {
    const std::optional<int64_t> pitch = tensor.pixel_stride();
    if (!pitch || *pitch < tensor.channels || bytes * *pitch * kernel.tile_k >= kMaxWaveBytes) {
      return false;
    }
  }
  if (kernel.style != Style::tma) return true;
  const bool is_describable =
      tensor.is_filter ? tensor.tap_stride().has_value() : tensor.group_stride == tensor.channels;
  return is_describable && tensor.least_stride() > 0 && bytes * tensor.entry_stride < kMaxTmaBytes;
}

Placed place_input(const Candidate& kernel, const Tensor& given, bool as_matrix = false) {
  if (is_readable(kernel, given, as_matrix)) return {given, std::nullopt};
  return {given, dense_like(given, given.vector_length())};
}

// Any strides of a matrix can be written, but only adjacent columns quickly.
Placed place_image(const Tensor& given) {
  if (given.channel_stride == 1 && given.pixel_stride()) return {given, std::nullopt};
  const int vector = given.vector_length();
  return {given, dense_like(given, given.channels < vector ? 1 : vector)};
}

Placed place_filter(const Tensor& given, int32_t tap_pitch) {
  const bool has_one_tap = given.pixels() == given.entries;
  if (given.channel_stride == 1 && given.channels == tap_pitch &&
      (has_one_tap || given.tap_stride() == tap_pitch)) {
    return {given, std::nullopt};
  }
  return {given, dense_like(given, tap_pitch)};
}

// Along an axis with one tap and no padding, a stride only picks positions.
ConvParams without_skipped_inputs(ConvParams problem) {
  for (int a = 0; a < kConvAxes; ++a) {
    ConvAxis& axis = problem.axes[a];
    if (axis.filter > 1 || axis.pad || (axis.output - 1) * axis.stride >= axis.input) continue;
    if (axis.output > 1) problem.x.axis_strides[a] *= axis.stride;
    axis = {.input = axis.output, .output = axis.output};
  }
  return problem;
}

}  // namespace

int32_t tap_pitch_of(const Candidate& kernel, const ConvParams& problem) {
  const int bytes = kernel.style == Style::tma ? map::kTmaRowBytes : kVectorBytes;
  return round_up(
      problem.direction == Direction::backward_data ? problem.filters : problem.channels,
      bytes / size_of(problem.dtype));
}

Placement::Placement(const Candidate& kernel, const ConvParams& given)
    : problem_(with_taps_as_channels(given)) {
  const ConvParams problem = problem_;
  const Tensor x = x_of(problem), w = w_of(problem), y = y_of(problem);
  const bool is_forward = problem.direction == Direction::forward;
  const bool writes_w = problem.direction == Direction::backward_weight;
  inputs[0] = place_input(kernel, is_forward || writes_w ? x : w);
  if (inputs[0].copy && (is_forward || writes_w)) {
    problem_ = without_skipped_inputs(problem);
    inputs[0] = place_input(kernel, x_of(problem_));
  }
  inputs[1] = place_input(kernel, is_forward ? w : y, writes_w);
  result =
      writes_w ? place_filter(w, tap_pitch_of(kernel, problem)) : place_image(is_forward ? y : x);
}

ConvParams Placement::placed() const {
  ConvParams problem = problem_;
  const Direction direction = problem.direction;
  const Placed* input = inputs;
  problem.x = (direction == Direction::backward_data ? result : *input++).used();
  problem.w = (direction == Direction::backward_weight ? result : *input++).used();
  problem.y = (direction == Direction::forward ? result : *input).used();
  return problem;
}

}  // namespace ckt::conv_detail
