// x, w and y with their sizes, and their copies in workspace.
#pragma once

#include <optional>

#include "ckt/host/launches.hpp"
#include "ckt/host/machine.hpp"
#include "request.hpp"

namespace ckt::conv_detail {

struct Tensor : ImageRef {
  DType dtype;
  bool is_filter;
  int64_t entries;
  int32_t lengths[kConvAxes];
  int32_t groups;
  int32_t channels;  // In each group.

  int vector_length() const { return kVectorBytes / size_of(dtype); }
  double pixels() const { return 1.0 * entries * lengths[0] * lengths[1] * lengths[2]; }
  double elements() const { return pixels() * groups * channels; }
  double bytes() const { return elements() * size_of(dtype); }

  // From one pixel or tap to the next, if that is the same throughout an entry; or throughout all.
  std::optional<int64_t> tap_stride() const;
  std::optional<int64_t> pixel_stride() const;
  // Each group's channels are whole, dense and aligned vectors.
  bool has_vectors() const;
  // Of the strides of the entries, axes and groups.
  int64_t least_stride() const;
  // Neighbouring positions lie closer together than neighbouring channels.
  bool is_channels_first() const;
};

// The stride of a dimension of size one means nothing, so it is made that of a dense tensor.
Tensor x_of(const ConvParams& problem);
Tensor w_of(const ConvParams& problem);
Tensor y_of(const ConvParams& problem);
// The one that is written.
Tensor result_of(const ConvParams& problem);

// The same elements as one group, if the groups' channels follow on.
std::optional<Tensor> as_one_group(const Tensor& tensor);

// A dense channels-last tensor of these sizes, with no address. Each group's channels are rounded
// up to a `multiple`. A filter's groups are outermost, and an image's are within each pixel.
Tensor dense_like(const Tensor& tensor, int multiple = 1);

// The dense tensor in workspace. Throws std::bad_alloc.
Tensor allocated(Launches& launches, const Tensor& dense);

// Adds launches that copy between any strides, and write nothing between `to`'s elements. The two
// have the same sizes but for the channels: those that `from` lacks become zeros.
void add_copy(Launches& launches, const Tensor& from, const Tensor& to);
double copy_seconds(const Machine& machine, const Tensor& from, const Tensor& to);

// Allocates `dense`, and adds the copy to it.
inline Tensor copied_in(Launches& launches, const Tensor& from, const Tensor& dense) {
  const Tensor copy = allocated(launches, dense);
  add_copy(launches, from, copy);
  return copy;
}

// Lets the simulator's kernels touch exactly these elements.
void note_extent(Launches& launches, const char* name, const Tensor& tensor, bool writable);

}  // namespace ckt::conv_detail
