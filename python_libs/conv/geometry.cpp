#include "geometry.hpp"

#include <algorithm>

#include "ckt/host/errors.hpp"

namespace ckt::python {
namespace {

struct Pads {
  int64_t left;
  int64_t right;
};

void require_conv_rank(const char* name, int64_t rank) {
  if (rank >= 3 && rank <= kConvAxes + 2) return;
  throw std::invalid_argument(join(name, " has ", rank, " dimensions, but must have 3, 4 or 5: ",
                                   "two, and one for each spatial axis"));
}

std::string describe_both(const ConvShape& x, const ConvShape& w) {
  return join(x.name, " is ", describe_shape(x.span()), " and ", w.name, " is ",
              describe_shape(w.span()));
}

int64_t read_at_least(const char* argument, nb::handle value, int least) {
  const int64_t number = read_integer(argument, value);
  if (number >= least && number <= kMaxConvLength) return number;
  throw std::invalid_argument(join(argument, " has ", nb::repr(value).c_str(),
                                   ", but must be from ", least, " to ", kMaxConvLength));
}

// What `value` says of one axis: itself, or its entry. `forms` are those that the argument takes.
nb::handle entry_for(const char* argument, nb::handle value, int axis, int axes,
                     const char* forms) {
  if (is_integer(value)) return value;
  if (!is_list(value)) {
    throw TypeError(join(argument, " is a ", class_of(value), ", but must be ", forms));
  }
  if (Py_SIZE(value.ptr()) == axes) return PySequence_Fast_GET_ITEM(value.ptr(), axis);
  throw std::invalid_argument(
      join(argument, " is ", nb::repr(value).c_str(), ", but the tensors have ", axes,
           axes == 1 ? " spatial axis" : " spatial axes", ", and it must be ", forms));
}

int64_t read_step(const char* argument, nb::handle value, int axis, int axes, const ConvShape& x,
                  const ConvShape& w) {
  constexpr const char* kForms = "an integer, or a list or tuple of one for each axis";
  const int64_t step =
      read_integer(argument, nb::borrow(entry_for(argument, value, axis, axes, kForms)));
  if (step >= 1 && step <= kMaxConvLength) return step;
  throw std::invalid_argument(join(argument, " is ", nb::repr(value).c_str(),
                                   ", but must be from 1 to ", kMaxConvLength, " along each axis; ",
                                   describe_both(x, w)));
}

// `reach` is the filter's length with its dilation.
Pads read_pads(nb::handle value, int axis, int axes, int64_t length, int64_t reach,
               int64_t stride) {
  if (PyUnicode_Check(value.ptr())) {
    if (text_of(value) == "valid") return {0, 0};
    if (text_of(value) != "same") {
      throw std::invalid_argument(must_be("padding", value, "'same', 'valid' or numbers"));
    }
    const int64_t both =
        larger<int64_t>((ceil_div(length, stride) - 1) * stride + reach - length, 0);
    return {both / 2, both - both / 2};
  }
  constexpr const char* kForms =
      "an integer, 'same', 'valid', or a list or tuple with an integer or a (left, right) pair for "
      "each axis, such as [(2, 0)] for one";
  const nb::object entry = nb::borrow(entry_for("padding", value, axis, axes, kForms));
  if (!is_list(entry)) {
    const int64_t each = read_at_least("padding", entry, 0);
    return {each, each};
  }
  if (Py_SIZE(entry.ptr()) != 2) {
    throw std::invalid_argument(
        must_be("padding", value, "an integer or a (left, right) pair for each axis"));
  }
  const nb::object left = entry[0], right = entry[1];
  return {read_at_least("padding", left, 0), read_at_least("padding", right, 0)};
}

ConvAxis read_axis(const GeometryArguments& given, int axis, int axes, int64_t length, int64_t taps,
                   const ConvShape& x, const ConvShape& w) {
  const auto shapes = [&] { return join(describe_both(x, w), ", so along spatial axis ", axis); };
  if (taps == 0) throw std::invalid_argument(shapes() + " the filter has no taps, but needs one");
  const int64_t stride = read_step("stride", given.stride, axis, axes, x, w);
  const int64_t dilation = read_step("dilation", given.dilation, axis, axes, x, w);
  const int64_t reach = (smaller<int64_t>(taps, INT32_MAX) - 1) * dilation + 1;
  const Pads pads =
      read_pads(given.padding, axis, axes, smaller<int64_t>(length, INT32_MAX), reach, stride);
  const int64_t padded = smaller<int64_t>(length, INT32_MAX) + pads.left + pads.right;
  if (padded > kMaxConvLength) {
    throw UnsupportedError(join(shapes(), " the padded length is over ", kMaxConvLength,
                                ", the most that kernels count"));
  }
  const bool is_same = PyUnicode_Check(given.padding.ptr()) && text_of(given.padding) == "same";
  if (reach > padded && !(is_same && length == 0)) {
    throw std::invalid_argument(join(shapes(), " the filter spans ", reach, " (", taps,
                                     " taps at dilation ", dilation, "), which is more than the ",
                                     "padded input's ", padded, " (", length, " and padding ",
                                     pads.left, ", ", pads.right, ")"));
  }
  const auto narrow = [](int64_t number) { return static_cast<int32_t>(number); };
  return {narrow(length),   narrow(reach > padded ? 0 : (padded - reach) / stride + 1),
          narrow(taps),     narrow(stride),
          narrow(dilation), narrow(pads.left)};
}

void read_channels(nb::handle groups_given, const ConvLayout& layout, const ConvShape& x,
                   const ConvShape& w, ConvParams& params) {
  const int64_t groups = read_at_least("groups", groups_given, 1);
  const int dimension = layout.channel_dimension(x.rank);
  const int64_t channels = x.sizes[dimension], filters = w.sizes[0];
  const auto shapes = [&] {
    return join("in layout ", layout.name(), ", ", describe_both(x, w), ": ");
  };
  for (const auto& [count, what] : {std::pair{channels, " channels"}, {filters, " filters"}}) {
    if (count % groups) {
      throw std::invalid_argument(
          join(shapes(), "groups is ", groups, ", which does not divide the ", count, what));
    }
    if (count > kMaxConvLength) {
      throw UnsupportedError(join(shapes(), "kernels count at most ", kMaxConvLength, what));
    }
  }
  if (w.sizes[dimension] != channels / groups) {
    throw std::invalid_argument(join(shapes(), "a filter has ", w.sizes[dimension],
                                     " channels, but must have ", channels / groups, ", the ",
                                     channels, " channels over groups=", groups));
  }
  params.groups = static_cast<int32_t>(groups);
  params.channels = static_cast<int32_t>(channels / groups);
  params.filters = static_cast<int32_t>(filters / groups);
}

ImageRef without_groups(const StridedArray& array, const ConvLayout& layout) {
  ImageRef image{.data = array.data,
                 .entry_stride = array.strides[0],
                 .channel_stride = array.strides[layout.channel_dimension(array.rank)]};
  const int axes = array.rank - 2;
  for (int axis = 0; axis < axes; ++axis) {
    image.axis_strides[kConvAxes - axes + axis] = array.strides[layout.dimension_of(axis)];
  }
  return image;
}

}  // namespace

ConvShape ConvShape::of(const StridedArray& array) {
  require_conv_rank(array.name, array.rank);
  ConvShape shape{array.name, array.rank};
  std::ranges::copy(array.shape(), shape.sizes);
  return shape;
}

ConvShape ConvShape::read(const char* argument, nb::handle value) {
  if (!is_list(value)) {
    throw TypeError(
        join(argument, " is a ", class_of(value), ", but must be a tuple or a list of sizes"));
  }
  const nb::tuple sizes(value);
  require_conv_rank(argument, sizes.size());
  ConvShape shape{argument, static_cast<int>(sizes.size())};
  for (int d = 0; d < shape.rank; ++d) {
    shape.sizes[d] = read_integer(argument, sizes[d]);
    if (shape.sizes[d] < 0)
      throw std::invalid_argument(must_be(argument, value, "free of negative sizes"));
  }
  return shape;
}

ConvLayout::ConvLayout(nb::handle layout, const Array& one, const Array& other) {
  if (layout.is_none()) {
    for (const Array* array : {&one, &other}) {
      if (array->library != Library::torch) continue;
      throw std::invalid_argument(
          join(array->name,
               " is a PyTorch tensor, so layout must be given: "
               "'nchw' for PyTorch's own shapes, channels_last or not, or 'nhwc'"));
    }
    return;
  }
  constexpr const char* kNeeded = "'nhwc' or 'nchw', whatever the number of spatial axes";
  if (!PyUnicode_Check(layout.ptr())) throw TypeError(must_be("layout", layout, kNeeded));
  is_channels_first_ = text_of(layout) == "nchw";
  if (!is_channels_first_ && text_of(layout) != "nhwc") {
    throw std::invalid_argument(must_be("layout", layout, kNeeded));
  }
}

ConvShape read_geometry(const GeometryArguments& given, const ConvLayout& layout,
                        const ConvShape& x, const ConvShape& w, ConvParams& params) {
  if (x.rank != w.rank) {
    throw std::invalid_argument(
        join(describe_both(x, w), ", but they must have the same number of dimensions"));
  }
  read_channels(given.groups, layout, x, w, params);
  params.rank = x.rank - 2;
  params.images = x.sizes[0];
  ConvShape y{"dy", x.rank, {x.sizes[0]}};
  y.sizes[layout.channel_dimension(x.rank)] = w.sizes[0];
  for (int axis = 0; axis < params.rank; ++axis) {
    const int d = layout.dimension_of(axis);
    ConvAxis& read = params.axes[kConvAxes - params.rank + axis];
    read = read_axis(given, axis, params.rank, x.sizes[d], w.sizes[d], x, w);
    y.sizes[d] = read.output;
  }
  return y;
}

ImageRef image_of(const StridedArray& array, const ConvLayout& layout, int32_t per_group) {
  ImageRef image = without_groups(array, layout);
  image.group_stride = per_group * image.channel_stride;
  return image;
}

ImageRef filters_of(const StridedArray& array, const ConvLayout& layout, int32_t per_group) {
  ImageRef filters = without_groups(array, layout);
  filters.group_stride = per_group * filters.entry_stride;
  return filters;
}

}  // namespace ckt::python
