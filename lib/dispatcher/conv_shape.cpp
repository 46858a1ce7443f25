#include "conv_shape.hpp"

#include <algorithm>

#include "arguments.hpp"

namespace ckt::dispatcher {
namespace detail {
namespace {

int32_t value_for_axis(const char* name, const Shape& values, int axis, int axes, int least) {
  if (values.size() != 1 && std::ssize(values) != axes) {
    throw std::invalid_argument(join(name, " is ", describe_shape(values),
                                     ", but must have one value, or one for each of ", axes,
                                     " spatial axes"));
  }
  const int64_t value = values[values.size() == 1 ? 0 : axis];
  require_range(name, value, least, kMaxConvLength);
  return static_cast<int32_t>(value);
}

ConvAxis conv_axis(const Conv& conv, int axis, int axes, int64_t length, int64_t taps) {
  const int32_t stride = value_for_axis("stride", conv.stride, axis, axes, 1);
  const int32_t dilation = value_for_axis("dilation", conv.dilation, axis, axes, 1);
  const int32_t left = value_for_axis("padding", conv.padding, axis, axes, 0);
  const int32_t right = conv.padding_right.empty()
                            ? left
                            : value_for_axis("padding_right", conv.padding_right, axis, axes, 0);
  const int64_t padded = length + left + right;
  require_range("a padded length of x", padded, 0, kMaxConvLength);
  require_range("a length of the filter", taps, 1, kMaxConvLength);
  const int64_t reach = (taps - 1) * dilation + 1;
  if (reach > padded) {
    refuse_shape("w", conv.w,
                 join("span at most the padded input's ", padded, " along spatial axis ", axis,
                      ", not ", reach));
  }
  return {static_cast<int32_t>(length),
          static_cast<int32_t>((padded - reach) / stride + 1),
          static_cast<int32_t>(taps),
          stride,
          dilation,
          left};
}

}  // namespace

Tensor channels_last(const Tensor& tensor, ConvLayout layout) {
  if (layout == ConvLayout::nhwc) return tensor;
  std::vector<int> order = {0};
  for (int d = 2; d < tensor.rank(); ++d) order.push_back(d);
  order.push_back(1);
  return tensor.permuted(order);
}

ConvParams conv_geometry(const Conv& conv) {
  if (conv.x.rank() < 3 || conv.x.rank() > 2 + kConvAxes) {
    refuse_shape("x", conv.x, "have 3, 4 or 5 dimensions: two, and one for each spatial axis");
  }
  if (conv.w.rank() != conv.x.rank()) {
    refuse_shape("w", conv.w, join("have ", conv.x.rank(), " dimensions, as x has"));
  }
  require_range("layout", static_cast<int>(conv.layout), 0, 1);
  const Tensor x = channels_last(conv.x, conv.layout), w = channels_last(conv.w, conv.layout);
  const int64_t channels = x.size(-1), filters = w.size(0);
  require_range("groups", conv.groups, 1, kMaxConvLength);
  require_range("the number of channels", channels, 0, kMaxConvLength);
  require_range("the number of filters", filters, 0, kMaxConvLength);
  if (channels % conv.groups || filters % conv.groups) {
    throw std::invalid_argument(join("groups is ", conv.groups, ", but must divide the ", channels,
                                     " channels and the ", filters, " filters"));
  }
  if (w.size(-1) != channels / conv.groups) {
    refuse_shape("w", conv.w,
                 join("have ", channels / conv.groups, " channels, which is x's ", channels,
                      " over ", conv.groups, " groups"));
  }
  ConvParams params{.rank = x.rank() - 2,
                    .images = x.size(0),
                    .groups = static_cast<int32_t>(conv.groups),
                    .channels = static_cast<int32_t>(channels / conv.groups),
                    .filters = static_cast<int32_t>(filters / conv.groups)};
  for (int axis = 0; axis < params.rank; ++axis) {
    params.axes[kConvAxes - params.rank + axis] =
        conv_axis(conv, axis, params.rank, x.size(1 + axis), w.size(1 + axis));
  }
  return params;
}

}  // namespace detail

Shape Conv::y_shape() const {
  const ConvParams params = detail::conv_geometry(*this);
  Shape shape = {params.images};
  for (int axis = kConvAxes - params.rank; axis < kConvAxes; ++axis) {
    shape.push_back(params.axes[axis].output);
  }
  shape.insert(layout == ConvLayout::nchw ? shape.begin() + 1 : shape.end(), w.size(0));
  return shape;
}

}  // namespace ckt::dispatcher
