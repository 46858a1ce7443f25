// A GPU runtime opened with dlopen, and the calls that HIP and the CUDA driver API have in common.
// tests/python/test_gpu_declarations.py checks these declarations against the vendors' headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "ckt/host/device.hpp"

namespace ckt::driver {

using Status = int;
using Module = void*;
using Function = void*;
using Pool = void*;

inline constexpr Status kSuccess = 0;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr int kCaptureModeRelaxed = 2;
inline constexpr int kAllocationPinned = 1;
inline constexpr int kLocationDevice = 1;
inline constexpr int kPoolReleaseThreshold = 4;

struct PoolProperties {
  int allocation_type = kAllocationPinned;
  int handle_types = 0;
  int location_type = kLocationDevice;
  int location_id = 0;
  uint64_t reserved[9] = {};
};

class Runtime;

// What a runtime's library holds under a name. The address is null if the runtime is too old.
struct Symbol {
  const Runtime* runtime;
  const char* name;
  void* address;

  [[noreturn]] void throw_missing() const;
  [[noreturn]] void throw_failed(Status status) const;
  void forget_failure() const noexcept;
};

template <class Signature>
class Call;

template <class Result, class... Arguments>
class Call<Result(Arguments...)> {
 public:
  using Signature = Result(Arguments...);

  Call(Symbol symbol) : symbol_(symbol) {}

  bool exists() const { return symbol_.address != nullptr; }

  // Throws DeviceError on failure.
  void operator()(Arguments... arguments) const {
    if (!exists()) symbol_.throw_missing();
    const Status status = unchecked(arguments...);
    if (status != kSuccess) symbol_.throw_failed(status);
  }

  // For clean-up, which has nobody to report to.
  bool attempt(Arguments... arguments) const noexcept {
    if (!exists()) return false;
    if (unchecked(arguments...) == kSuccess) return true;
    symbol_.forget_failure();
    return false;
  }

  Result unchecked(Arguments... arguments) const noexcept {
    return reinterpret_cast<Signature*>(symbol_.address)(arguments...);
  }

 private:
  Symbol symbol_;
};

// CUDA's device addresses are 64-bit integers, which are passed as pointers are.
static_assert(sizeof(void*) == sizeof(uint64_t));

class Runtime {
 private:
  // These come first because the calls below are bound through them.
  Backend backend_;
  void* library_;

 public:
  Runtime(Backend backend, void* library) : backend_(backend), library_(library) {}
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  virtual ~Runtime() = default;

  // The runtime's own words for a status.
  virtual std::string describe(Status status) const = 0;
  // Keeps a failure from being reported again, to us or to others who share the runtime.
  virtual void forget_failure() const noexcept {}

  Call<Status(unsigned flags)> init = bind("hipInit", "cuInit");
  Call<Status(int* count)> get_device_count = bind("hipGetDeviceCount", "cuDeviceGetCount");
  Call<Status(int* value, int attribute, int device)> get_attribute =
      bind("hipDeviceGetAttribute", "cuDeviceGetAttribute");
  Call<Status(int* mode)> exchange_capture_mode =
      bind("hipThreadExchangeStreamCaptureMode", "cuThreadExchangeStreamCaptureMode");

  Call<Status(Module*, const void* image)> load_module =
      bind("hipModuleLoadData", "cuModuleLoadData");
  Call<Status(Function*, Module, const char* name)> get_function =
      bind("hipModuleGetFunction", "cuModuleGetFunction");
  Call<Status(Function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
              unsigned block_y, unsigned block_z, unsigned dynamic_lds_bytes, Stream,
              void** arguments, void** extra)>
      launch_kernel = bind("hipModuleLaunchKernel", "cuLaunchKernel");

  Call<Status(void** memory, size_t bytes)> allocate = bind("hipMalloc", "cuMemAlloc_v2");
  Call<Status(void* memory)> release = bind("hipFree", "cuMemFree_v2");
  Call<Status(Pool*, const PoolProperties*)> create_pool =
      bind("hipMemPoolCreate", "cuMemPoolCreate");
  Call<Status(Pool, int attribute, void* value)> set_pool_attribute =
      bind("hipMemPoolSetAttribute", "cuMemPoolSetAttribute");
  Call<Status(void** memory, size_t bytes, Pool, Stream)> allocate_on_stream =
      bind("hipMallocFromPoolAsync", "cuMemAllocFromPoolAsync");
  Call<Status(void* memory, Stream)> release_on_stream = bind("hipFreeAsync", "cuMemFreeAsync");
  Call<Status(void* to, const void* from, size_t bytes, Stream)> copy_to_device =
      bind("hipMemcpyHtoDAsync", "cuMemcpyHtoDAsync_v2");
  Call<Status(void* to, const void* from, size_t bytes, Stream)> copy_to_host =
      bind("hipMemcpyDtoHAsync", "cuMemcpyDtoHAsync_v2");

  Call<Status(Stream*, unsigned flags)> create_stream =
      bind("hipStreamCreateWithFlags", "cuStreamCreate");
  Call<Status(Stream)> destroy_stream = bind("hipStreamDestroy", "cuStreamDestroy_v2");
  Call<Status(Stream)> synchronize_stream = bind("hipStreamSynchronize", "cuStreamSynchronize");
  Call<Status(Stream, Event, unsigned flags)> wait_for_event =
      bind("hipStreamWaitEvent", "cuStreamWaitEvent");

  Call<Status(Event)> destroy_event = bind("hipEventDestroy", "cuEventDestroy_v2");
  Call<Status(Event, Stream)> record_event = bind("hipEventRecord", "cuEventRecord");
  Call<Status(Event)> query_event = bind("hipEventQuery", "cuEventQuery");
  Call<Status(Event)> synchronize_event = bind("hipEventSynchronize", "cuEventSynchronize");
  // cuEventElapsedTime_v2 would need a driver for CUDA 12.8.
  Call<Status(float* milliseconds, Event start, Event stop)> elapsed_time =
      bind("hipEventElapsedTime", "cuEventElapsedTime");

 protected:
  Symbol bind(const char* name) const;

 private:
  Symbol bind(const char* hip_name, const char* cuda_name) const {
    return bind(backend_ == Backend::hip ? hip_name : cuda_name);
  }
};

// Joins an error's name and meaning, either of which may be null.
std::string error_words(const char* name, const char* meaning);

}  // namespace ckt::driver
