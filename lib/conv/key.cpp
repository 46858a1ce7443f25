#include "key.hpp"

#include <algorithm>

#include "ckt/host/activations.hpp"
#include "ckt/host/key_text.hpp"
#include "ckt/host/strided_array.hpp"
#include "tensors.hpp"

namespace ckt::conv_detail {
namespace {

// Several give the same output. The left one is taken if it does, and else the least.
int64_t right_padding(const ConvAxis& axis) {
  const int64_t least = int64_t{axis.output - 1} * axis.stride +
                        int64_t{axis.filter - 1} * axis.dilation + 1 - axis.input - axis.pad;
  const bool is_even = axis.pad >= least && axis.pad < least + axis.stride;
  return is_even ? axis.pad : larger<int64_t>(least, 0);
}

void add_axes(KeyText& key, std::span<const ConvAxis> axes) {
  const auto add_list = [&](const char* name, int32_t ConvAxis::* field) {
    if (std::ranges::all_of(axes, [&](const ConvAxis& axis) { return axis.*field == 1; })) return;
    for (const ConvAxis& axis : axes) key.add(&axis == axes.data() ? name : "x", axis.*field);
  };
  add_list(" stride=", &ConvAxis::stride);
  if (std::ranges::any_of(axes, [](const ConvAxis& a) { return a.output == 0; })) {
    key.add(" padding=same");  // No numbers give an empty output.
  } else if (std::ranges::any_of(axes,
                                 [](const ConvAxis& a) { return a.pad || right_padding(a); })) {
    for (const ConvAxis& axis : axes) {
      key.add(&axis == axes.data() ? " padding=" : "x", axis.pad);
      if (right_padding(axis) != axis.pad) key.add(":", right_padding(axis));
    }
  }
  add_list(" dilation=", &ConvAxis::dilation);
}

}  // namespace

std::string key_of(const Request& request) {
  const ConvParams& p = request.problem;
  const auto axes = std::span(p.axes).last(p.rank);
  KeyText key;
  const bool is_channels_first = x_of(p).is_channels_first() || y_of(p).is_channels_first();
  const auto add_shape = [&](int64_t entries, int32_t ConvAxis::* length, int64_t channels) {
    key.add(entries);
    if (is_channels_first) key.add("x", channels);
    for (const ConvAxis& axis : axes) key.add("x", axis.*length);
    if (!is_channels_first) key.add("x", channels);
  };
  key.add(name_of(p.direction), " ");
  add_shape(p.images, &ConvAxis::input, int64_t{p.groups} * p.channels);
  key.add(",");
  add_shape(int64_t{p.groups} * p.filters, &ConvAxis::filter, p.channels);
  key.add(" ", name_of(p.dtype));
  add_axes(key, axes);
  if (p.groups != 1) key.add(" groups=", p.groups);
  if (is_channels_first) key.add(" layout=nchw");
  if (p.bias) key.add(" bias=1");
  if (p.activation != Activation::none) key.add(" activation=", name_of(p.activation));
  if (request.options.allow_tf32 && p.dtype == DType::fp32) key.add(" allow_tf32=1");
  if (request.options.schedule.kind != Schedule::Kind::automatic) {
    key.add(" schedule=", name_of(request.options.schedule));
  }
  return key.take();
}

Signature signature_of(uint64_t owner, const Request& request) {
  const ConvParams& p = request.problem;
  const Schedule& schedule = request.options.schedule;
  Signature signature;
  auto word = signature.begin();
  const auto put = [&](auto... values) { ((*word++ = static_cast<uint64_t>(values)), ...); };
  const auto put_pair = [&](uint32_t one, uint32_t other) { put(uint64_t{one} << 32 | other); };
  const auto put_bytes = [&](auto... values) {
    uint64_t packed = 0;
    ((packed = packed << 8 | static_cast<uint8_t>(values)), ...);
    put(packed);
  };
  const auto skew = [](const void* data) {
    return reinterpret_cast<uintptr_t>(data) % kVectorBytes;
  };
  put(owner, p.images, p.bias_stride);
  put_pair(p.groups, schedule.splits);
  put_pair(p.channels, p.filters);
  for (const ConvAxis& axis : p.axes) {
    put_pair(axis.input, axis.output);
    put_pair(axis.filter, axis.stride);
    put_pair(axis.dilation, axis.pad);
  }
  for (const ImageRef* t : {&p.x, &p.w, &p.y}) {
    put(t->entry_stride, t->axis_strides[0], t->axis_strides[1], t->axis_strides[2],
        t->group_stride, t->channel_stride, skew(t->data));
  }
  put_bytes(p.direction, p.dtype, p.rank, p.bias != nullptr, skew(p.bias), p.bias_dtype,
            p.activation);
  put_bytes(request.options.allow_tf32, schedule.kind, schedule.persistent, schedule.reduction);
  return signature;
}

}  // namespace ckt::conv_detail
