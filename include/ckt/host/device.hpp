// What planners launch on: a GPU through HIP or CUDA, the simulator, or the CPU.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ckt/host/kernel.hpp"

namespace ckt {

enum class Backend { cpu, hip, cuda, simulator };

using Stream = void*;
using Event = void*;

// The elements of one array that a kernel may touch. Only the simulator reads it.
struct Extent {
  static constexpr int kMaxRank = 5;
  const char* name = "";
  const void* data = nullptr;  // Element (0, ..., 0).
  int element_bytes = 0;
  bool writable = false;
  int rank = 0;
  int64_t sizes[kMaxRank] = {};
  int64_t strides[kMaxRank] = {};  // In elements; may be zero or negative.
};

// A one-dimensional grid of kernel.threads threads a block, with one struct as its argument.
struct Launch {
  uint32_t blocks = 1;
  const void* params = nullptr;
  size_t params_bytes = 0;
  Stream stream = nullptr;
  std::span<const Extent> extents;
  // The kernel calls arch::wait_for_previous_kernel() before it touches memory, so Hopper may start
  // it while the previous one drains.
  bool starts_early = false;
};

struct DeviceInfo {
  Backend backend = Backend::cpu;
  int index = 0;     // The runtime's ordinal.
  std::string name;  // The product.
  std::string arch;  // The target: "gfx942", "sm_90a", "cpu".
  int compute_units = 0;
};

// All methods are thread-safe, throw DeviceError on failure, and leave the thread's current
// device as they found it.
class Device {
 public:
  explicit Device(DeviceInfo info) : info_(std::move(info)) {}
  virtual ~Device() = default;

  const DeviceInfo& info() const { return info_; }

  // Loads the kernel on first use, and so may compile it. Planners call this for every kernel of
  // an operation before they launch the first.
  virtual void prepare(const Kernel& kernel) = 0;
  virtual void launch(const Kernel& kernel, const Launch& launch) = 0;

  // Workspace, aligned to 256 bytes. It is ordered on the stream, so graphs can capture it.
  virtual void* allocate(size_t bytes, Stream stream) = 0;
  virtual void release(void* memory, Stream stream) noexcept = 0;

  // Throws UnsupportedError if an operation of this size would take too long here.
  virtual void check_work(double /*flops*/, double /*bytes*/) const {}

 private:
  DeviceInfo info_;
};

// A tiled view of a matrix for Hopper's copy engine, with the 128-byte swizzle.
struct TensorMapSpec {
  const void* data;
  int element_bytes;
  bool round_to_tf32;
  uint64_t inner_size;
  uint64_t outer_size;
  uint64_t outer_stride_bytes;
  uint32_t inner_box;
  uint32_t outer_box;
  // Further dimensions, the inner first, of which a box takes one entry.
  int batch_rank = 0;
  uint64_t batch_sizes[2] = {};
  uint64_t batch_stride_bytes[2] = {};
};

// The same for a tensor of any rank and box. Dimension 0 is contiguous.
struct BoxMapSpec {
  static constexpr int kMaxRank = 5;
  const void* data;
  int element_bytes;
  bool round_to_tf32;
  int rank;
  uint64_t sizes[kMaxRank];
  uint64_t stride_bytes[kMaxRank - 1];  // From dimension 1 on.
  uint32_t box[kMaxRank];
};

// A map in im2col mode, of the dimensions (channel, axes from the last to the first, image).
// tensor.box has a box's channels and pixels. Along each axis, in that order, pixels start from
// `lower` to `upper` past the last position, `steps` apart.
struct PixelMapSpec {
  BoxMapSpec tensor;
  int lower[3];
  int upper[3];
  uint32_t steps[3];
};

class Gpu : public Device {
 public:
  using Device::Device;

  // Memory that belongs to no stream. Freeing it waits for the device.
  virtual void* allocate_unordered(size_t bytes) = 0;
  virtual void release_unordered(void* memory) noexcept = 0;

  virtual void copy_to_device(void* to, const void* from, size_t bytes, Stream stream) = 0;
  virtual void copy_to_host(void* to, const void* from, size_t bytes, Stream stream) = 0;

  virtual Stream create_stream() = 0;
  virtual void destroy_stream(Stream stream) noexcept = 0;
  virtual void synchronize(Stream stream) = 0;

  virtual Event create_event() = 0;
  virtual void destroy_event(Event event) noexcept = 0;
  virtual void record(Event event, Stream stream) = 0;
  virtual void wait(Stream stream, Event event) = 0;
  virtual bool has_happened(Event event) = 0;
  // Waits for `stop`.
  virtual float elapsed_milliseconds(Event start, Event stop) = 0;

  // These fill 128 bytes, aligned to 64. CUDA only.
  virtual void encode_box_map(void* map, const BoxMapSpec& spec) = 0;
  virtual void encode_pixel_map(void* map, const PixelMapSpec& spec) = 0;
  void encode_tensor_map(void* map, const TensorMapSpec& spec) {
    encode_box_map(
        map, {spec.data,
              spec.element_bytes,
              spec.round_to_tf32,
              2 + spec.batch_rank,
              {spec.inner_size, spec.outer_size, spec.batch_sizes[0], spec.batch_sizes[1]},
              {spec.outer_stride_bytes, spec.batch_stride_bytes[0], spec.batch_stride_bytes[1]},
              {spec.inner_box, spec.outer_box, 1, 1}});
  }
};

Device& cpu_device();

// The simulator of a gfx target, whose facts are in `target`.
Device& simulator_device(const Row& target);

// The GPUs present, HIP's before CUDA's. The first call opens the runtimes.
const std::vector<Gpu*>& gpus();

// Entry `index` of gpus(), or a DeviceError that says what each runtime answered.
Gpu& gpu(int index);

// The GPU that an array library calls `ordinal`. Opens that runtime only.
Gpu& gpu(Backend backend, int ordinal);

}  // namespace ckt
