// What every convolution kernel is told, on every back end.
#pragma once

#include "ckt/core/gemm_params.hpp"

namespace ckt {

// A problem of fewer dimensions has leading axes of length one.
inline constexpr int kConvAxes = 3;
// The most of any axis's padded length, stride and dilation, and of a group's channels.
inline constexpr int32_t kMaxConvLength = (1 << 30) - 1;

enum class ConvDirection : int32_t { forward, backward_data, backward_weight };

// Output position o meets, with tap t, input position o * stride + t * dilation - pad. Positions
// outside the input are zeros. The padding on the right follows from `output`.
struct ConvAxis {
  int32_t input = 1;
  int32_t output = 1;
  int32_t filter = 1;
  int32_t stride = 1;
  int32_t dilation = 1;
  int32_t pad = 0;
};

// Elements by (entry, position on each axis, group, channel within the group). An entry of x or y
// is an image, and one of w a filter of the group. Strides count elements, and may be zero or
// negative.
struct ImageRef {
  void* data = nullptr;
  int64_t entry_stride = 0;
  int64_t axis_strides[kConvAxes] = {};
  int64_t group_stride = 0;
  int64_t channel_stride = 0;
};

// The direction says which of y, x and w is written; in the backward ones, it and y are gradients.
// Every element of the result is written, with zero where nothing adds to it.
struct ConvParams {
  ConvDirection direction = ConvDirection::forward;
  DType dtype = DType::fp32;  // Of x, w and y.
  int32_t rank = 2;           // The axes that the caller has.
  int64_t images = 0;
  int32_t groups = 1;
  int32_t channels = 0;  // Of x, in each group.
  int32_t filters = 0;   // In each group, and so y's channels there.
  ConvAxis axes[kConvAxes] = {};
  ImageRef x = {}, w = {}, y = {};

  // Forward only: y = activation(sum + bias), in fp32, rounded once. The bias is absent, or has
  // groups * filters values of `dtype` or fp32.
  const void* bias = nullptr;
  int64_t bias_stride = 1;
  DType bias_dtype = DType::fp32;
  Activation activation = Activation::none;
  float clamp_low = 0;
  float clamp_high = 0;
};

}  // namespace ckt
