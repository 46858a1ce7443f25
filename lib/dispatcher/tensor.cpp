#include <algorithm>
#include <cmath>
#include <cstring>

#include "access.hpp"
#include "arguments.hpp"
#include "ckt/host/measure.hpp"
#include "ckt/math/dropout.hpp"
#include "elements.hpp"

namespace ckt::dispatcher {
namespace {

using detail::Access;

// Offsets in bytes, and sums of a few, then fit 64 bits.
constexpr double kMostElements = 0x1p56;

// Stands for absent data: selection asks only whether a tensor is present, and how it is aligned.
alignas(256) char no_data[1];

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t d = shape.size(); d-- > 0; stride *= larger<int64_t>(shape[d], 1)) {
    strides[d] = stride;
  }
  return strides;
}

bool is_row_major(const Tensor& tensor) {
  const Shape dense = row_major_strides(tensor.shape());
  for (int d = 0; d < tensor.rank(); ++d) {
    if (tensor.shape()[d] > 1 && tensor.strides()[d] != dense[d]) return false;
  }
  return true;
}

// Calls copy(element, offset in the dense array), in row-major order. Unless it `writes`, the
// elements may be a copy. On a GPU, what lies between them travels too.
template <class Copy>
void for_each_element(const Tensor& tensor, bool writes, Copy copy) {
  const auto [begin, end] = detail::strided(tensor).bounds();
  char* const lowest = reinterpret_cast<char*>(begin);
  ckt::Device& device = Access::native(tensor.device());
  std::vector<char> staged(as_gpu(device) ? end - begin : 0);
  download(device, staged.data(), lowest, staged.size(), nullptr);
  char* at = static_cast<char*>(tensor.data());
  if (!staged.empty()) at = staged.data() + (at - lowest);

  const int bytes = size_of(tensor.dtype());
  Shape index(tensor.rank());
  for (int64_t done = 0, count = tensor.elements(); done < count; ++done) {
    copy(at, done * bytes);
    for (int d = tensor.rank() - 1; d >= 0; --d) {
      const bool wraps = ++index[d] == tensor.shape()[d];
      at += (wraps ? 1 - index[d] : 1) * tensor.strides()[d] * bytes;
      if (!wraps) break;
      index[d] = 0;
    }
  }
  if (writes) upload(device, lowest, staged.data(), staged.size(), nullptr);
}

size_t bytes_to_copy(const Tensor& tensor) {
  if (!tensor.has_data()) throw std::invalid_argument("the tensor has no data to read or write");
  return tensor.elements() * size_of(tensor.dtype());
}

}  // namespace

std::string to_string(DType dtype) { return name_of(dtype); }
DType dtype_named(std::string_view name) { return ckt::dtype_named(name); }

Tensor Tensor::without_data(DType dtype, Shape shape, Shape strides) {
  const auto refuse = [&](const char* needed) {
    throw std::invalid_argument(
        join("a tensor has shape ", describe_shape(shape),
             strides.empty() ? "" : " and strides " + describe_shape(strides), ", but must have ",
             needed));
  };
  if (dtype < DType::fp32 || dtype > DType::boolean) {
    throw TypeError(join("dtype is ", static_cast<int>(dtype), ", but must be one of DType's"));
  }
  if (shape.size() > StridedArray::kMaxRank) refuse("at most 64 dimensions");
  if (!strides.empty() && strides.size() != shape.size()) refuse("a stride for each dimension");
  double count = 1, reach = 0;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] < 0) refuse("no negative size");
    const double size = larger<double>(shape[d], 1);
    count *= size;
    if (!strides.empty()) reach += size * std::abs(static_cast<double>(strides[d]));
  }
  if (count > kMostElements || reach > kMostElements) refuse("a span of at most 2^56 elements");
  Tensor made;
  made.is_present_ = true;
  made.data_ = no_data;
  made.dtype_ = dtype;
  made.strides_ = strides.empty() ? row_major_strides(shape) : std::move(strides);
  made.shape_ = std::move(shape);
  return made;
}

Tensor Tensor::view(Device device, const void* data, DType dtype, Shape shape, Shape strides) {
  Tensor made = without_data(dtype, std::move(shape), std::move(strides));
  if ((!data && made.elements() > 0) || reinterpret_cast<uintptr_t>(data) % size_of(dtype) != 0) {
    throw std::invalid_argument(join("a view's data is at ", data,
                                     ", but must be at a multiple of ", size_of(dtype),
                                     " bytes other than zero"));
  }
  if (data) made.data_ = const_cast<void*>(data);
  made.has_data_ = true;
  made.device_ = device;
  return made;
}

Tensor::Tensor(Device device, DType dtype, Shape shape)
    : Tensor(without_data(dtype, std::move(shape))) {
  const auto buffer =
      std::make_shared<DeviceBuffer>(Access::native(device), elements() * size_of(dtype));
  has_data_ = true;
  device_ = device;
  data_ = buffer->data();
  memory_ = buffer;
}

Tensor::Tensor(Device device, DType dtype, Shape shape, const std::vector<double>& values)
    : Tensor(device, dtype, std::move(shape)) {
  assign(values);
}

Tensor Tensor::random(Device device, DType dtype, Shape shape, uint64_t seed) {
  const Tensor made(device, dtype, std::move(shape));
  std::vector<char> dense(bytes_to_copy(made));
  const uint64_t start = math::mix64(seed + 1);
  for (size_t offset = 0; offset < dense.size(); offset += size_of(dtype)) {
    const uint64_t bits = math::mix64(start + offset / size_of(dtype) * 0x9e3779b97f4a7c15u);
    const double unit = static_cast<double>(bits >> 11) * 0x1p-52 - 1;
    // None is so small that gfx90a would flush it as subnormal.
    const double value = dtype == DType::boolean ? unit > 0
                         : dtype >= DType::int8
                             ? std::floor(unit * 128)
                             : std::copysign(larger(std::abs(unit), 0x1p-10), unit);
    detail::store_element(dtype, value, &dense[offset]);
  }
  made.copy_from_host(dense.data());
  return made;
}

int64_t Tensor::elements() const {
  int64_t count = is_present_;
  for (const int64_t size : shape_) count *= size;
  return count;
}

int Tensor::position_of(int dimension) const {
  if (dimension >= -rank() && dimension < rank()) return dimension + (dimension < 0 ? rank() : 0);
  throw std::invalid_argument(
      join("a tensor of shape ", describe_shape(shape_), " has no dimension ", dimension));
}

int64_t Tensor::size(int dimension) const { return shape_[position_of(dimension)]; }

Tensor Tensor::transposed() const {
  Tensor made = *this;
  std::swap(made.shape_[position_of(-2)], made.shape_[position_of(-1)]);
  std::swap(made.strides_[position_of(-2)], made.strides_[position_of(-1)]);
  return made;
}

Tensor Tensor::permuted(const std::vector<int>& order) const {
  Tensor made = *this;
  std::vector<char> is_used(rank());
  for (size_t d = 0; d < order.size() && order.size() == shape_.size(); ++d) {
    const int from = position_of(order[d]);
    made.shape_[d] = shape_[from];
    made.strides_[d] = strides_[from];
    is_used[from] = true;
  }
  if (std::ranges::count(is_used, true) == rank()) return made;
  throw std::invalid_argument(join("the order is ",
                                   describe_shape(Shape(order.begin(), order.end())),
                                   ", but must have each of ", rank(), " dimensions once"));
}

Tensor Tensor::slice(int dimension, int64_t begin, int64_t end) const {
  const int d = position_of(dimension);
  if (begin < 0 || end < begin || end > shape_[d]) {
    throw std::invalid_argument(join("the slice is from ", begin, " to ", end,
                                     ", but must lie within a size of ", shape_[d]));
  }
  Tensor made = *this;
  made.shape_[d] = end - begin;
  made.data_ = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(data_) +
                                       begin * strides_[d] * size_of(dtype_));
  return made;
}

Tensor Tensor::unsqueezed() const {
  if (rank() == StridedArray::kMaxRank) {
    throw std::invalid_argument("a tensor may have at most 64 dimensions");
  }
  Tensor made = *this;
  made.shape_.insert(made.shape_.begin(), 1);
  made.strides_.insert(made.strides_.begin(), 0);
  return made;
}

void Tensor::copy_from_host(const void* elements) const {
  const size_t bytes = bytes_to_copy(*this);
  if (bytes == 0) return;
  if (is_row_major(*this)) return upload(Access::native(device_), data_, elements, bytes, nullptr);
  for_each_element(*this, true, [&](char* element, int64_t offset) {
    std::memcpy(element, static_cast<const char*>(elements) + offset, size_of(dtype_));
  });
}

void Tensor::copy_to_host(void* elements) const {
  const size_t bytes = bytes_to_copy(*this);
  if (bytes == 0) return;
  if (is_row_major(*this))
    return download(Access::native(device_), elements, data_, bytes, nullptr);
  for_each_element(*this, false, [&](const char* element, int64_t offset) {
    std::memcpy(static_cast<char*>(elements) + offset, element, size_of(dtype_));
  });
}

void Tensor::assign(const std::vector<double>& values) const {
  std::vector<char> dense(bytes_to_copy(*this));
  if (std::ssize(values) != elements()) {
    throw std::invalid_argument(join("there are ", values.size(), " values, but a tensor of shape ",
                                     describe_shape(shape_), " needs ", elements()));
  }
  for (size_t i = 0; i < values.size(); ++i) {
    detail::store_element(dtype_, values[i], &dense[i * size_of(dtype_)]);
  }
  copy_from_host(dense.data());
}

void Tensor::fill(double value) const {
  std::vector<char> dense(bytes_to_copy(*this));
  char element[8];
  detail::store_element(dtype_, value, element);
  const size_t last_byte = size_of(dtype_) - 1;
  for (size_t i = 0; i < dense.size(); ++i) dense[i] = element[i & last_byte];
  copy_from_host(dense.data());
}

std::vector<double> Tensor::values() const {
  std::vector<char> dense(bytes_to_copy(*this));
  copy_to_host(dense.data());
  std::vector<double> all(elements());
  for (size_t i = 0; i < all.size(); ++i) {
    all[i] = detail::load_element(dtype_, &dense[i * size_of(dtype_)]);
  }
  return all;
}

}  // namespace ckt::dispatcher
