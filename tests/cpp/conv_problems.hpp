// Convolutions to test with: dense ones that have no data, and random ones with their results.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <vector>

#include "ckt/host/conv.hpp"

namespace ckt {

inline constexpr ConvDirection kDirections[] = {
    ConvDirection::forward, ConvDirection::backward_data, ConvDirection::backward_weight};

constexpr ConvAxis axis_of(int input, int filter, int stride = 1, int left = 0, int right = -1,
                           int dilation = 1) {
  const int padded = input + left + (right < 0 ? left : right);
  return {input, (padded - (filter - 1) * dilation - 1) / stride + 1, filter, stride, dilation,
          left};
}

// Entry, three axes, group, channel.
using Index = std::array<int64_t, 6>;

inline std::array<Index, 3> sizes_of(const ConvParams& p) {
  const ConvAxis* a = p.axes;
  return {{{p.images, a[0].input, a[1].input, a[2].input, p.groups, p.channels},
           {p.filters, a[0].filter, a[1].filter, a[2].filter, p.groups, p.channels},
           {p.images, a[0].output, a[1].output, a[2].output, p.groups, p.filters}}};
}

inline ImageRef ref_of(void* data, const Index& s) {
  return {data, s[0], {s[1], s[2], s[3]}, s[4], s[5]};
}

inline int64_t offset_in(const ImageRef& t, const Index& i) {
  return i[0] * t.entry_stride + i[1] * t.axis_strides[0] + i[2] * t.axis_strides[1] +
         i[3] * t.axis_strides[2] + i[4] * t.group_stride + i[5] * t.channel_stride;
}

// The dimensions, the fastest first.
using Order = std::array<int, 6>;
constexpr Order order_of(bool is_filter, bool channels_first) {
  if (is_filter) return channels_first ? Order{3, 2, 1, 5, 0, 4} : Order{5, 3, 2, 1, 0, 4};
  return channels_first ? Order{3, 2, 1, 5, 4, 0} : Order{5, 4, 3, 2, 1, 0};
}

// Sets dense strides, and an aligned address that must not be read.
inline ConvParams dense(ConvParams p, bool channels_first = false) {
  ImageRef* const refs[] = {&p.x, &p.w, &p.y};
  for (int t = 0; t < 3; ++t) {
    Index strides;
    int64_t stride = 1;
    for (const int d : order_of(t == 1, channels_first)) {
      strides[d] = stride;
      stride *= sizes_of(p)[t][d];
    }
    *refs[t] = ref_of(reinterpret_cast<void*>(uintptr_t{1} << 56), strides);
  }
  return p;
}

// A square bf16 layer. `channels` and `filters` are those of a group.
inline ConvParams layer(ConvDirection direction, int64_t images, int channels, int filters,
                        const ConvAxis& axis, int groups = 1) {
  return dense({.direction = direction,
                .dtype = DType::bf16,
                .images = images,
                .groups = groups,
                .channels = channels,
                .filters = filters,
                .axes = {{}, axis, axis}});
}

template <class Action>
void for_each_index(const Index& sizes, Action action) {
  if (std::ranges::count(sizes, 0)) return;
  for (Index index = {};;) {
    action(index);
    int d = 5;
    while (d >= 0 && ++index[d] == sizes[d]) index[d--] = 0;
    if (d < 0) return;
  }
}

inline float load(const void* data, DType dtype, int64_t offset) {
  return dtype == DType::fp32 ? static_cast<const float*>(data)[offset]
                              : widen(static_cast<const BFloat16*>(data)[offset]);
}

inline void store(void* data, DType dtype, int64_t offset, float value) {
  if (dtype == DType::fp32) {
    static_cast<float*>(data)[offset] = value;
  } else {
    static_cast<BFloat16*>(data)[offset] = round_to_bfloat16(value);
  }
}

// Small integers, so that every fp32 sum is exact, amid NaNs.
class RandomProblem {
 public:
  explicit RandomProblem(uint32_t seed, bool may_be_empty = false) : random_(seed) {
    const int least = may_be_empty ? 0 : 1;
    const auto some_channels = [&] { return pick(0, 1) ? 8 : pick(least, 9); };
    p.direction = kDirections[seed % 3];
    p.dtype = pick(0, 1) ? DType::fp32 : DType::bf16;
    p.rank = pick(1, 3);
    p.images = pick(least, 3);
    p.groups = pick(1, 2);
    p.channels = some_channels();
    p.filters = some_channels();
    const bool is_pointwise = pick(0, 4) == 0;
    for (int a = kConvAxes - p.rank; a < kConvAxes; ++a) {
      const int input = pick(least, 24 / p.rank / p.rank + 2), filter = pick(1, 3);
      const int dilation = pick(1, 3), left = pick(0, 5 - p.rank);
      const int right = larger((filter - 1) * dilation + 1 - input - left, pick(0, 2));
      p.axes[a] = is_pointwise ? axis_of(input, 1)
                               : axis_of(input, filter, pick(1, 4), left, right, dilation);
    }
    ImageRef* const refs[] = {&p.x, &p.w, &p.y};
    for (int t = 0; t < 3; ++t) *refs[t] = lay_out(t);
    if (p.direction == ConvDirection::forward && pick(0, 1)) {
      for (int i = 0; i < 2 * p.groups * p.filters + 1; ++i) bias_.push_back(pick(-99, 9));
      p.bias = bias_.data();
      p.bias_stride = pick(1, 2);
      p.activation = Activation::relu;
    }
  }

  // The result's whole buffer, with what lies between its elements.
  const std::vector<uint32_t>& result() const { return buffers_[written()]; }

  std::vector<uint32_t> expected() const {
    std::vector<uint32_t> buffer = result();
    const ImageRef& out = written() == 0 ? p.x : written() == 1 ? p.w : p.y;
    const int64_t origin =
        (static_cast<const char*>(out.data) - reinterpret_cast<const char*>(result().data())) /
        size_of(p.dtype);
    std::vector<float> sums(2 * buffer.size());
    for_each_product([&](const int64_t (&at)[3]) {
      const void* const data[] = {p.x.data, p.w.data, p.y.data};
      const int one = (written() + 1) % 3, other = (written() + 2) % 3;
      sums[origin + at[written()]] +=
          load(data[one], p.dtype, at[one]) * load(data[other], p.dtype, at[other]);
    });
    for_each_index(sizes_of(p)[written()], [&](const Index& i) {
      const int64_t at = origin + offset_in(out, i);
      const float sum = sums[at];
      store(buffer.data(), p.dtype, at,
            p.bias ? larger(0.0f, sum + bias_[(i[4] * p.filters + i[5]) * p.bias_stride]) : sum);
    });
    return buffer;
  }

  ConvParams p;

 private:
  int pick(int least, int most) { return least + random_() % (most - least + 1); }
  int written() const { return (static_cast<int>(p.direction) + 2) % 3; }

  ImageRef lay_out(int t) {
    const Index sizes = sizes_of(p)[t];
    const bool is_odd = pick(0, 2) == 0;
    Index strides;
    int64_t span = 1, origin = is_odd ? pick(0, 1) : 0;
    for (const int d : order_of(t == 1, pick(0, 3) == 0)) {
      const int oddity = is_odd ? pick(0, 7) : -1;
      if (oddity == 0) span = round_up(span, 8) + 8;
      strides[d] = oddity == 1 ? -span : oddity == 2 && t != written() ? 0 : span;
      if (oddity == 1) origin += larger<int64_t>(sizes[d] - 1, 0) * span;
      span *= larger<int64_t>(sizes[d], 1);
    }
    buffers_[t].assign(span + 1, ~0u);
    const ImageRef ref =
        ref_of(reinterpret_cast<char*>(buffers_[t].data()) + origin * size_of(p.dtype), strides);
    if (t == written()) return ref;
    for_each_index(
        sizes, [&](const Index& i) { store(ref.data, p.dtype, offset_in(ref, i), pick(0, 9)); });
    return ref;
  }

  // Calls action(offsets in x, w and y) for the elements that meet.
  template <class Action>
  void for_each_product(Action action) const {
    for_each_index(sizes_of(p)[2], [&](const Index& y) {
      const ConvAxis* axes = p.axes;
      for_each_index(
          {1, axes[0].filter, axes[1].filter, axes[2].filter, 1, p.channels}, [&](Index w) {
            w[0] = y[5];
            w[4] = y[4];
            Index x = {y[0], 0, 0, 0, y[4], w[5]};
            for (int a = 0; a < kConvAxes; ++a) {
              x[a + 1] = y[a + 1] * axes[a].stride + w[a + 1] * axes[a].dilation - axes[a].pad;
              if (x[a + 1] < 0 || x[a + 1] >= axes[a].input) return;
            }
            action({offset_in(p.x, x), offset_in(p.w, w), offset_in(p.y, y)});
          });
    });
  }

  std::mt19937 random_;
  std::vector<uint32_t> buffers_[3];
  std::vector<float> bias_;
};

}  // namespace ckt
