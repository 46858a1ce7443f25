#include "hopper.hpp"

#include "ckt/host/tensor_maps.hpp"
#include "ckt/map/tma_conv_plan.hpp"
#include "parts.hpp"
#include "tensors.hpp"

namespace ckt::conv_detail {
namespace {

using Direction = ConvDirection;

constexpr int kLastAxis = kConvAxes - 1;
constexpr int kMaxPixelStep = 8;
constexpr int64_t kStrideLimit = int64_t{1} << 37;

// The positions along one axis from which the copy engine gathers, and how far beyond it reads.
struct Corners {
  Corners(const ConvParams& problem, const map::ConvGeometry& geometry, int a) {
    const ConvAxis& axis = problem.axes[a];
    const int64_t reach = int64_t{axis.filter - 1} * axis.dilation;
    if (problem.direction == Direction::backward_data) {
      // Position i of phase p reads dy at i + (p + pad - tap * dilation) / stride.
      const int64_t least = axis.pad - reach;
      lower = least < 0 ? -(-least / axis.stride) : least / axis.stride;
      greatest_offset = (geometry.axes[a].phases.divisor - 1 + axis.pad) / axis.stride - lower;
    } else {
      lower = -axis.pad;
      greatest_offset = reach;
      step = axis.output > 1 ? axis.stride : 1;
    }
    upper =
        lower + (geometry.axes[a].positions.divisor - 1) * step + 1 - geometry.source_lengths[a];
  }

  bool is_unused(int32_t length) const {
    return length == 1 && !lower && !upper && !greatest_offset;
  }

  int64_t lower;
  int64_t upper;
  int64_t greatest_offset;
  int64_t step = 1;
};

// Zero for a plain GEMM.
int mapped_axes(const ConvParams& problem, const map::ConvGeometry& geometry) {
  int first = 0;
  while (first < kLastAxis &&
         Corners(problem, geometry, first).is_unused(geometry.source_lengths[first])) {
    ++first;
  }
  return first == kLastAxis && problem.images == 1 && is_pointwise(problem) ? 0 : kConvAxes - first;
}

Tensor source_of(const ConvParams& problem) {
  return problem.direction == Direction::backward_data ? y_of(problem) : x_of(problem);
}

// A tensor's lines of channels, by (line, tap, group).
Lines lines_of(const Tensor& tensor, int64_t count, int64_t pitch, int64_t taps = 1) {
  const MatrixRef matrix{.data = tensor.data,
                         .row_stride = pitch,
                         .column_stride = 1,
                         .dtype = tensor.dtype,
                         .batch_strides = {tensor.group_stride, tensor.tap_stride().value_or(0)}};
  return Lines::of(matrix, count, tensor.channels, 'r', {tensor.groups, taps});
}

Lines lines_of_pixels(const Tensor& tensor) {
  return lines_of(tensor, static_cast<int64_t>(tensor.pixels()), tensor.pixel_stride().value());
}

TensorMap map_of_pixels(Gpu& gpu, const Candidate& kernel, const ConvParams& problem,
                        const map::TmaConvPlan& params) {
  const Tensor source = source_of(problem);
  const int bytes = size_of(source.dtype), axes = params.mapped_axes;
  const bool is_b = problem.direction == Direction::backward_weight;
  PixelMapSpec spec{};
  BoxMapSpec& tensor = spec.tensor;
  tensor.data = source.data;
  tensor.element_bytes = bytes;
  tensor.round_to_tf32 = kernel.tf32;
  tensor.rank = axes + 2;
  tensor.box[0] = map::kTmaRowBytes / bytes;
  tensor.box[1] = is_b ? kernel.tile_k / kernel.cluster_m : kernel.tile_m;
  tensor.sizes[0] = (source.groups - 1) * source.group_stride + source.channels;
  for (int d = 0; d < axes; ++d) {
    const Corners corners(problem, params.geometry, kLastAxis - d);
    spec.lower[d] = static_cast<int>(corners.lower);
    spec.upper[d] = static_cast<int>(corners.upper);
    spec.steps[d] = static_cast<uint32_t>(corners.step);
    tensor.sizes[d + 1] = source.lengths[kLastAxis - d];
    tensor.stride_bytes[d] = source.axis_strides[kLastAxis - d] * bytes;
  }
  tensor.sizes[axes + 1] = source.entries;
  tensor.stride_bytes[axes] = source.entry_stride * bytes;
  TensorMap map;
  gpu.encode_pixel_map(&map, spec);
  return map;
}

bool has_short_strides(const Tensor& tensor) {
  return larger(larger(tensor.entry_stride, tensor.group_stride),
                larger(larger(tensor.axis_strides[0], tensor.axis_strides[1]),
                       tensor.axis_strides[2])) < kStrideLimit;
}

}  // namespace

const char* hopper_refusal(const Candidate& kernel, const ConvParams& problem,
                           const map::ConvGeometry& geometry) {
  const int axes = mapped_axes(problem, geometry);
  // A map has 16 bits for each kind of corner, and for offsets, which its axes share.
  const int64_t range = int64_t{1} << 16 / larger(axes, 1);
  for (int a = kConvAxes - axes; a < kConvAxes; ++a) {
    const Corners corners(problem, geometry, a);
    if (corners.step > kMaxPixelStep) return "its copy engine takes strides up to 8";
    if (smaller(corners.lower, corners.upper) < -range / 2 ||
        larger(corners.lower, corners.upper) >= range / 2 || corners.greatest_offset >= range) {
      return "the padding or the filter reaches too far for its copy engine";
    }
  }
  if (!has_short_strides(x_of(problem)) || !has_short_strides(w_of(problem)) ||
      !has_short_strides(y_of(problem))) {
    return "a stride is too long for its copy engine";
  }
  // The next group's channels would meet zeros, which does not cancel a NaN.
  if (problem.groups > 1 && axes > 0 && problem.direction != Direction::backward_weight &&
      geometry.source_channels % kernel.tile_k) {
    return "it needs groups whose channels are whole lines of 128 bytes";
  }
  if (map::is_lean(kernel.tile_m, kernel.tile_n) &&
      (problem.bias || problem.activation != Activation::none)) {
    return "its tile leaves no registers for a bias or an activation";
  }
  const bool is_strided =
      larger(larger(problem.axes[0].stride, problem.axes[1].stride), problem.axes[2].stride) > 1;
  if (problem.direction == Direction::backward_data && (is_strided || geometry.phases > 1) &&
      (!x_of(problem).has_vectors() || x_of(problem).pixels() > kMaxPixels)) {
    return "it needs a strided dx whose channels are whole, aligned vectors";
  }
  return nullptr;
}

void launch_on_hopper(Launches& launches, const Candidate& kernel, const ConvParams& problem,
                      const map::ConvPlan& plan) {
  Gpu& gpu = static_cast<Gpu&>(launches.device());
  const auto a_bytes = static_cast<uint32_t>(kernel.tile_m * map::kTmaRowBytes);
  map::TmaConvPlan params{
      {{}, a_bytes, 0, {}, plan}, plan.geometry, mapped_axes(problem, plan.geometry), {}};
  for (int a = 0; a < kConvAxes; ++a) {
    params.corners[a] = static_cast<int32_t>(Corners(problem, plan.geometry, a).lower);
  }
  const bool gathers = params.mapped_axes > 0;
  const Tensor w = w_of(problem);
  map::TensorMaps& maps = params.maps;
  if (problem.direction == Direction::backward_weight) {
    maps.a = tiled::map_of_a(gpu, kernel, lines_of_pixels(y_of(problem)), kernel.tile_m);
    maps.b = gathers ? map_of_pixels(gpu, kernel, problem, params)
                     : tiled::map_of_b(gpu, kernel, lines_of_pixels(x_of(problem)));
  } else {
    maps.a = gathers
                 ? map_of_pixels(gpu, kernel, problem, params)
                 : tiled::map_of_a(gpu, kernel, lines_of_pixels(source_of(problem)), kernel.tile_m);
    const auto taps = static_cast<int64_t>(taps_of(problem));
    maps.b = tiled::map_of_b(gpu, kernel, lines_of(w, w.entries, w.entry_stride, taps));
  }
  // The kernel reads these only to see whether the maps have groups.
  map::Problem& gemm = params.plan.problem;
  gemm.a.batch_strides[0] = gemm.b.batch_strides[0] = problem.groups > 1;
  if (plan.geometry.phases == 1) {
    const Lines out = Lines::of(gemm.out, gemm.m, gemm.n, 'r', {problem.groups, 1});
    maps.out = tiled::choose_store(gpu, kernel, gemm, out);
    tiled::shorten_epilogue(params);
    // Taps read their pixels and their weights again.
    if (taps_of(problem) == 1) tiled::choose_cache_policies(kernel, params);
  }
  launches.add(*kernel.kernel, plan.workers * kernel.cluster_m, params);
}

}  // namespace ckt::conv_detail
