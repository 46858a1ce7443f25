#include "result_order.hpp"

#include <cstdlib>
#include <optional>

namespace ckt::python {
namespace {

int64_t step_along(const StridedArray& array, int dimension) {
  return array.sizes[dimension] > 1 ? std::abs(array.strides[dimension]) : 0;
}

// Whether the channels are closer together than the pixels, if the strides tell.
std::optional<bool> has_channels_last(const ConvLayout& layout, const StridedArray& array) {
  const int channels = layout.channel_dimension(array.rank), axes = array.rank - 2;
  int64_t pixel_step = 0;
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t step = step_along(array, layout.dimension_of(axis));
    if (step && (!pixel_step || step < pixel_step)) pixel_step = step;
  }
  const int64_t channel_step = step_along(array, channels);
  if (channel_step && pixel_step) return channel_step < pixel_step;
  // The strides of a lone channel or pixel are how PyTorch remembers channels_last.
  const bool is_marked = array.strides[channels] == 1 && (pixel_step || channel_step) &&
                         array.strides[layout.dimension_of(axes - 1)] == array.sizes[channels];
  return is_marked ? std::optional(true) : std::nullopt;
}

}  // namespace

StridedArray order_of_result(const ConvLayout& layout, const StridedArray& first,
                             const StridedArray& second) {
  bool is_open = false;
  for (int d = 1; d < first.rank; ++d) is_open |= step_along(first, d) == 0;
  if (!is_open) return first;

  const int channels = layout.channel_dimension(first.rank);
  const bool is_named_last = channels == first.rank - 1;
  const bool is_last =
      has_channels_last(layout, first)
          .value_or(is_named_last || has_channels_last(layout, second).value_or(false));
  StridedArray order = first;
  for (int d = 0; d < order.rank; ++d) {
    order.sizes[d] = 2;
    order.strides[d] = 2 * (order.rank - d);
  }
  order.strides[channels] = is_last ? 1 : order.strides[0] - 1;
  return order;
}

}  // namespace ckt::python
