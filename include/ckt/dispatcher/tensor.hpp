// Devices, and strided arrays in their memory.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ckt/core/numbers.hpp"
#include "ckt/host/errors.hpp"

namespace ckt {
class Device;
}

namespace ckt::dispatcher {

using ckt::DeviceError;
using ckt::DType;
using ckt::SimulationError;
using ckt::TypeError;
using ckt::UnsupportedError;

namespace detail {
struct Access;
}

// A hipStream_t or a cudaStream_t. Null is the default stream. Only GPUs have streams.
using Stream = void*;

// "fp16" and the like. dtype_named throws TypeError.
std::string to_string(DType dtype);
DType dtype_named(std::string_view name);

// A handle, cheap to copy. Naming a device that is absent throws DeviceError.
class Device {
 public:
  // "cpu", "gpu", "gpu:1", or a simulated target such as "sim:gfx942".
  explicit Device(std::string_view name = "cpu");
  // The GPUs present, and then the CPU.
  static std::vector<Device> all();

  // As the constructor takes it.
  std::string name() const;
  const std::string& product() const;
  // "gfx942", "sm_90a", "cpu".
  const std::string& arch() const;
  int compute_units() const;
  bool is_gpu() const;
  bool is_simulator() const;

  void synchronize(Stream stream = nullptr) const;

  bool operator==(const Device&) const = default;

 private:
  friend detail::Access;
  ckt::Device* native_;
};

using Shape = std::vector<int64_t>;

// A view of elements. Copies and derived views share them, and keep allocated ones alive.
class Tensor {
 public:
  // Absent, as an operation's optional arguments are.
  Tensor() = default;
  // Row-major, and not initialised.
  Tensor(Device device, DType dtype, Shape shape);
  // Rounds `values`, which are in row-major order.
  Tensor(Device device, DType dtype, Shape shape, const std::vector<double>& values);
  // Uniform in [-1, 1], or over all of int8. One seed gives the same values on every device.
  static Tensor random(Device device, DType dtype, Shape shape, uint64_t seed);
  // Of the caller's memory. Strides count elements and may be zero or negative; none: row-major.
  static Tensor view(Device device, const void* data, DType dtype, Shape shape, Shape strides = {});
  // For questions of selection, which need no memory and no GPU.
  static Tensor without_data(DType dtype, Shape shape, Shape strides = {});

  explicit operator bool() const { return is_present_; }
  bool has_data() const { return has_data_; }
  void* data() const { return data_; }
  Device device() const { return device_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t elements() const;
  // A negative dimension counts from the end, here and below.
  int64_t size(int dimension) const;

  // With the last two dimensions swapped.
  Tensor transposed() const;
  // Dimension i of the result is this one's order[i].
  Tensor permuted(const std::vector<int>& order) const;
  Tensor slice(int dimension, int64_t begin, int64_t end) const;
  // With a new first dimension, of size one.
  Tensor unsqueezed() const;

  // These use the default stream, and wait. The host's elements are dense and row-major.
  void copy_from_host(const void* elements) const;
  void copy_to_host(void* elements) const;
  void assign(const std::vector<double>& values) const;
  void fill(double value) const;
  std::vector<double> values() const;

 private:
  int position_of(int dimension) const;

  bool is_present_ = false;
  bool has_data_ = false;
  Device device_;
  void* data_ = nullptr;
  DType dtype_ = DType::fp32;
  Shape shape_;
  Shape strides_;
  std::shared_ptr<void> memory_;
};

}  // namespace ckt::dispatcher
