// A convolution's sizes, from its tensors' shapes and its options.
#pragma once

#include "arguments.hpp"
#include "ckt/core/conv_params.hpp"

namespace ckt::python {

struct GeometryArguments {
  nb::handle stride, padding, dilation, groups, layout;
};

// Of x, w or y, in the call's layout.
struct ConvShape {
  const char* name;
  int rank = 0;
  int64_t sizes[kConvAxes + 2] = {};

  static ConvShape of(const StridedArray& array);
  static ConvShape read(const char* argument, nb::handle value);

  std::span<const int64_t> span() const { return {sizes, static_cast<size_t>(rank)}; }
};

class ConvLayout {
 public:
  // PyTorch's tensors must state it.
  ConvLayout(nb::handle layout, const Array& one, const Array& other);

  int channel_dimension(int rank) const { return is_channels_first_ ? 1 : rank - 1; }
  int dimension_of(int axis) const { return axis + 1 + is_channels_first_; }
  const char* name() const { return is_channels_first_ ? "'nchw'" : "'nhwc'"; }

 private:
  bool is_channels_first_ = false;
};

// Sets the sizes of `params`, and gives y's shape.
ConvShape read_geometry(const GeometryArguments& given, const ConvLayout& layout,
                        const ConvShape& x, const ConvShape& w, ConvParams& params);

// For x and y, with `per_group` channels in each group.
ImageRef image_of(const StridedArray& array, const ConvLayout& layout, int32_t per_group);
ImageRef filters_of(const StridedArray& array, const ConvLayout& layout, int32_t per_group);

}  // namespace ckt::python
