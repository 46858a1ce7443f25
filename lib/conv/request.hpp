// What a call asks for, and the sizes that follow from it.
#pragma once

#include "ckt/host/activations.hpp"
#include "ckt/host/conv.hpp"
#include "ckt/host/strided_array.hpp"

namespace ckt::conv_detail {

// The kernels' op.
constexpr const char* name_of(ConvDirection direction) {
  constexpr const char* kNames[] = {"conv", "conv_backward_data", "conv_backward_weight"};
  return kNames[static_cast<int>(direction)];
}
using ckt::name_of;

struct Request {
  const ConvParams& problem;
  const ConvOptions& options;
};

// Of all axes together. Zero strides can describe more than an integer counts.
inline double product_of(const ConvParams& problem, int32_t ConvAxis::* length) {
  double product = 1;
  for (const ConvAxis& axis : problem.axes) product *= axis.*length;
  return product;
}
inline double taps_of(const ConvParams& p) { return product_of(p, &ConvAxis::filter); }
inline double input_pixels(const ConvParams& p) {
  return p.images * product_of(p, &ConvAxis::input);
}
inline double output_pixels(const ConvParams& p) {
  return p.images * product_of(p, &ConvAxis::output);
}

// One of x, w and y has no element, so the result has none or is a sum of nothing.
inline bool has_no_products(const ConvParams& p) {
  return input_pixels(p) * output_pixels(p) * taps_of(p) * p.channels * p.filters == 0;
}

}  // namespace ckt::conv_detail
