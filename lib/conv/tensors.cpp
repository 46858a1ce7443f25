#include "tensors.hpp"

#include <algorithm>
#include <cstdlib>
#include <new>

#include "ckt/host/strided_array.hpp"

namespace ckt::conv_detail {
namespace {

// Wraps round where an absurd size would overflow.
int64_t times(int64_t size, int64_t stride) {
  return static_cast<int64_t>(static_cast<uint64_t>(size) * static_cast<uint64_t>(stride));
}

Tensor tensor_of(const ConvParams& problem, const ImageRef& ref, bool is_filter,
                 int32_t ConvAxis::* length, int32_t channels) {
  Tensor tensor{ref, problem.dtype,  is_filter, is_filter ? problem.filters : problem.images,
                {},  problem.groups, channels};
  if (channels <= 1) tensor.channel_stride = 1;
  if (tensor.groups == 1) tensor.group_stride = round_up(channels, tensor.vector_length());
  int64_t dense =
      round_up(int64_t{is_filter ? 1 : tensor.groups} * channels, tensor.vector_length());
  for (int a = 0; a < kConvAxes; ++a) {
    tensor.lengths[a] = problem.axes[a].*length;
    // An inner axis of length one must not hide the stride of the first that has more.
    if (tensor.lengths[a] > 1) dense = ref.axis_strides[a];
  }
  if (product_of(problem, length) == 1 && tensor.entries > 1) dense = ref.entry_stride;
  for (int a = kConvAxes - 1; a >= 0; --a) {
    if (tensor.lengths[a] <= 1) tensor.axis_strides[a] = dense;
    dense = times(tensor.lengths[a], tensor.axis_strides[a]);
  }
  if (tensor.entries <= 1) tensor.entry_stride = dense;
  return tensor;
}

}  // namespace

std::optional<int64_t> Tensor::tap_stride() const {
  for (int a = 1; a < kConvAxes; ++a) {
    if (axis_strides[a - 1] != times(lengths[a], axis_strides[a])) return std::nullopt;
  }
  return axis_strides[kConvAxes - 1];
}

std::optional<int64_t> Tensor::pixel_stride() const {
  return entry_stride == times(lengths[0], axis_strides[0]) ? tap_stride() : std::nullopt;
}

bool Tensor::has_vectors() const {
  const int64_t all =
      channels | group_stride | entry_stride | axis_strides[0] | axis_strides[1] | axis_strides[2];
  return channel_stride == 1 && is_vector_aligned(data) && all % vector_length() == 0;
}

int64_t Tensor::least_stride() const {
  return std::min({entry_stride, group_stride, axis_strides[0], axis_strides[1], axis_strides[2]});
}

bool Tensor::is_channels_first() const {
  if (lengths[0] <= 1 && lengths[1] <= 1 && lengths[2] <= 1) return false;
  const int64_t apart = channels > 1 ? channel_stride : groups > 1 ? group_stride : 0;
  return std::abs(axis_strides[kConvAxes - 1]) < std::abs(apart);
}

Tensor x_of(const ConvParams& p) { return tensor_of(p, p.x, false, &ConvAxis::input, p.channels); }
Tensor w_of(const ConvParams& p) { return tensor_of(p, p.w, true, &ConvAxis::filter, p.channels); }
Tensor y_of(const ConvParams& p) { return tensor_of(p, p.y, false, &ConvAxis::output, p.filters); }

Tensor result_of(const ConvParams& p) {
  return p.direction == ConvDirection::forward         ? y_of(p)
         : p.direction == ConvDirection::backward_data ? x_of(p)
                                                       : w_of(p);
}

std::optional<Tensor> as_one_group(const Tensor& tensor) {
  if (tensor.groups == 1) return tensor;
  Tensor merged = tensor;
  if (tensor.channels == 1) merged.channel_stride = tensor.group_stride;
  const int64_t channels = int64_t{tensor.groups} * tensor.channels;
  if (tensor.group_stride != tensor.channels * merged.channel_stride || channels > kMaxConvLength) {
    return std::nullopt;
  }
  merged.groups = 1;
  merged.channels = static_cast<int32_t>(channels);
  merged.group_stride = round_up(channels, tensor.vector_length());
  return merged;
}

Tensor dense_like(const Tensor& tensor, int multiple) {
  Tensor dense = tensor;
  dense.data = nullptr;
  dense.channels = round_up(tensor.channels, multiple);
  dense.channel_stride = 1;
  dense.group_stride = dense.channels;
  int64_t stride = int64_t{dense.channels} * (dense.is_filter ? 1 : dense.groups);
  for (int a = kConvAxes - 1; a >= 0; --a) {
    dense.axis_strides[a] = stride;
    stride = times(dense.lengths[a], stride);
  }
  dense.entry_stride = stride;
  if (dense.is_filter && dense.groups > 1) dense.group_stride = times(dense.entries, stride);
  return dense;
}

Tensor allocated(Launches& launches, const Tensor& dense) {
  if (dense.bytes() > 0x1p52) throw std::bad_alloc();
  Tensor tensor = dense;
  tensor.data = launches.allocate(round_up(static_cast<size_t>(dense.bytes()), kVectorBytes));
  return tensor;
}

void note_extent(Launches& launches, const char* name, const Tensor& tensor, bool writable) {
  if (!launches.is_checked() || tensor.elements() == 0) return;
  const Tensor t = as_one_group(tensor).value_or(tensor);
  // An extent has one dimension too few, so there is one for each index of the shortest.
  std::pair<int64_t, int64_t> dimensions[] = {
      {t.entries, t.entry_stride},       {t.lengths[0], t.axis_strides[0]},
      {t.lengths[1], t.axis_strides[1]}, {t.lengths[2], t.axis_strides[2]},
      {t.groups, t.group_stride},        {t.channels, t.channel_stride}};
  std::swap(dimensions[Extent::kMaxRank], *std::ranges::min_element(dimensions));
  Extent extent{name, t.data, size_of(t.dtype), writable, Extent::kMaxRank};
  for (int d = 0; d < Extent::kMaxRank; ++d) {
    extent.sizes[d] = dimensions[d].first;
    extent.strides[d] = dimensions[d].second;
  }
  const auto [count, stride] = dimensions[Extent::kMaxRank];
  for (int64_t i = 0; i < count; ++i) {
    extent.data = static_cast<const char*>(t.data) + i * stride * extent.element_bytes;
    launches.note(extent);
  }
}

}  // namespace ckt::conv_detail
