#include "parts.hpp"

#include <algorithm>

#include "tensors.hpp"

namespace ckt::conv_detail {
namespace {

void advance(ImageRef& image, DType dtype, int64_t elements) {
  // As integers, since selection's tensors may have no address.
  image.data = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(image.data) +
                                       static_cast<uintptr_t>(elements) * size_of(dtype));
}

ConvParams of_images(ConvParams part, int64_t first, int64_t count) {
  advance(part.x, part.dtype, first * part.x.entry_stride);
  advance(part.y, part.dtype, first * part.y.entry_stride);
  part.images = count;
  return part;
}

// Keeps `inputs` positions of x from `first_input`, and the like of y.
ConvParams of_ranges(ConvParams part, int a, int64_t first_input, int64_t inputs,
                     int64_t first_output, int64_t outputs) {
  ConvAxis& axis = part.axes[a];
  advance(part.x, part.dtype, first_input * part.x.axis_strides[a]);
  advance(part.y, part.dtype, first_output * part.y.axis_strides[a]);
  axis.pad = static_cast<int32_t>(axis.pad + first_input - first_output * axis.stride);
  axis.input = static_cast<int32_t>(inputs);
  axis.output = static_cast<int32_t>(outputs);
  return part;
}

int64_t reach_of(const ConvAxis& axis) { return int64_t{axis.filter - 1} * axis.dilation; }

// These outputs, and the inputs that they meet.
ConvParams of_outputs(const ConvParams& problem, int a, int64_t first, int64_t count) {
  const ConvAxis& axis = problem.axes[a];
  const int64_t start = first * axis.stride - axis.pad;
  const int64_t span = (count - 1) * axis.stride + reach_of(axis) + 1;
  const int64_t begin = larger<int64_t>(start, 0), end = smaller<int64_t>(start + span, axis.input);
  if (begin < end) return of_ranges(problem, a, begin, end - begin, first, count);
  // They meet only padding. A kernel needs an input, so it gets one that is out of their reach.
  ConvParams part = of_ranges(problem, a, 0, 1, first, count);
  part.axes[a].pad = static_cast<int32_t>(span);
  return part;
}

// These inputs, and outputs that include all that they meet.
ConvParams of_inputs(const ConvParams& problem, int a, int64_t first, int64_t count) {
  const ConvAxis& axis = problem.axes[a];
  const auto output_at = [&](int64_t input) {
    return std::clamp<int64_t>((input + axis.pad) / axis.stride, 0, axis.output - 1);
  };
  const int64_t begin = output_at(first - reach_of(axis)), last = output_at(first + count - 1);
  return of_ranges(problem, a, first, count, begin, last - begin + 1);
}

}  // namespace

bool needs_cutting(const ConvParams& problem, double most_pixels) {
  const double of_x = input_pixels(problem), of_y = output_pixels(problem);
  if (problem.images > 1) return larger(of_x, of_y) > most_pixels;
  return (problem.direction == ConvDirection::backward_data ? of_x : of_y) > most_pixels;
}

void for_each_part(const ConvParams& problem, double most_pixels,
                   const std::function<void(const ConvParams&)>& action) {
  if (!needs_cutting(problem, most_pixels)) return action(problem);
  const auto halve = [&](int64_t count, auto part_of) {
    for_each_part(part_of(0, count / 2), most_pixels, action);
    for_each_part(part_of(count / 2, count - count / 2), most_pixels, action);
  };
  if (problem.images > 1) {
    return halve(problem.images,
                 [&](int64_t first, int64_t count) { return of_images(problem, first, count); });
  }
  const bool by_inputs = problem.direction == ConvDirection::backward_data;
  const auto length = by_inputs ? &ConvAxis::input : &ConvAxis::output;
  int a = 0;
  while (problem.axes[a].*length == 1) ++a;
  halve(problem.axes[a].*length, [&](int64_t first, int64_t count) {
    return (by_inputs ? of_inputs : of_outputs)(problem, a, first, count);
  });
}

bool is_pointwise(const ConvParams& problem) {
  return std::ranges::all_of(problem.axes, [](const ConvAxis& axis) {
    return axis.filter == 1 && axis.pad == 0 && axis.input == axis.output &&
           (axis.stride == 1 || axis.input == 1);
  });
}

ConvParams collapsed(const ConvParams& problem) {
  if (!is_pointwise(problem)) return problem;
  struct Dimension {
    int64_t size, x_stride, y_stride;
  };
  // The fastest first.
  Dimension merged[kConvAxes + 1] = {};
  int rank = 0;
  const auto append = [&](const Dimension& next) {
    if (next.size == 1) return;
    Dimension& last = merged[larger(rank - 1, 0)];
    if (rank > 0 && next.x_stride == last.size * last.x_stride &&
        next.y_stride == last.size * last.y_stride && next.size <= kMaxConvLength / last.size) {
      last.size *= next.size;
    } else {
      merged[rank++] = next;
    }
  };
  for (int a = kConvAxes - 1; a >= 0; --a) {
    append({problem.axes[a].input, problem.x.axis_strides[a], problem.y.axis_strides[a]});
  }
  const int axes = rank;
  append({problem.images, problem.x.entry_stride, problem.y.entry_stride});

  ConvParams result = problem;
  // Images that merged with no axis stay images, unless they can be the only axis.
  const bool keeps_images = rank > axes && (axes > 0 || problem.images > kMaxConvLength);
  if (keeps_images) {
    --rank;
  } else {
    result.images = 1;
  }
  result.rank = larger(rank, 1);
  for (int d = 0; d < kConvAxes; ++d) {
    const int a = kConvAxes - 1 - d;
    const auto length = static_cast<int32_t>(d < rank ? merged[d].size : 1);
    result.axes[a] = {.input = length, .output = length};
    result.x.axis_strides[a] = merged[d].x_stride;
    result.y.axis_strides[a] = merged[d].y_stride;
  }
  result.x = x_of(result);
  result.y = y_of(result);
  return result;
}

}  // namespace ckt::conv_detail
