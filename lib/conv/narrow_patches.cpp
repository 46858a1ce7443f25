#include "narrow_patches.hpp"

namespace ckt::conv_detail {

ConvParams with_taps_as_channels(const ConvParams& p) {
  constexpr int32_t kMostChannels = 7, kMostTaps = 1024;
  const ConvAxis& last = p.axes[kConvAxes - 1];
  const int64_t covered = int64_t{last.output} * last.filter;
  // Backward data must also write what no window covers.
  const bool tiles =
      p.direction == ConvDirection::backward_data ? covered == last.input : covered <= last.input;
  if (p.groups > 1 || p.channels > kMostChannels || last.filter == 1 || last.filter > kMostTaps ||
      last.stride != last.filter || last.dilation > 1 || last.pad || !tiles) {
    return p;
  }
  const auto follows_on = [&](const ImageRef& tensor) {
    return p.channels == 1 ||
           tensor.axis_strides[kConvAxes - 1] == p.channels * tensor.channel_stride;
  };
  ConvParams folded = p;
  if (follows_on(p.x) && follows_on(p.w)) {
    folded.channels *= last.filter;
  } else if (p.rank < kConvAxes && p.channels < last.filter) {
    // The channels trade places with the taps, and become a spare axis that one window covers.
    const int spare = kConvAxes - ++folded.rank;
    folded.axes[spare] = {.input = p.channels, .filter = p.channels, .stride = p.channels};
    folded.x.axis_strides[spare] = p.x.channel_stride;
    folded.w.axis_strides[spare] = p.w.channel_stride;
    folded.channels = last.filter;
  } else {
    return p;
  }
  if (folded.channels == last.filter) {
    folded.x.channel_stride = p.x.axis_strides[kConvAxes - 1];
    folded.w.channel_stride = p.w.axis_strides[kConvAxes - 1];
  }
  folded.x.axis_strides[kConvAxes - 1] *= last.filter;
  folded.axes[kConvAxes - 1] = {.input = last.output, .output = last.output};
  return folded;
}

}  // namespace ckt::conv_detail
