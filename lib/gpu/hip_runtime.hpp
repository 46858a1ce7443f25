// What only HIP declares.
#pragma once

#include "runtime.hpp"

namespace ckt::driver::hip {

inline constexpr int kAttributeComputeUnits = 63;

// The keys of a launch's `extra` list.
inline constexpr uintptr_t kLaunchBufferPointer = 1;
inline constexpr uintptr_t kLaunchBufferSize = 2;
inline constexpr uintptr_t kLaunchEnd = 3;

// hipDeviceProp_t, of which two fields are read.
template <size_t kBytes, size_t kArchOffset>
struct alignas(8) DevicePropertiesLayout {
  char name[256];
  char before_arch[kArchOffset - 256];
  char arch[256];
  char after_arch[kBytes - kArchOffset - 256];
};
using DeviceProperties = DevicePropertiesLayout<1472, 1160>;
using DevicePropertiesBeforeHip6 = DevicePropertiesLayout<792, 396>;

struct HipRuntime final : Runtime {
  explicit HipRuntime(void* library) : Runtime(Backend::hip, library) {}

  std::string describe(Status status) const override {
    return error_words(get_error_name.exists() ? get_error_name.unchecked(status) : nullptr,
                       get_error_string.exists() ? get_error_string.unchecked(status) : nullptr);
  }

  // PyTorch would take an error left here for its own.
  void forget_failure() const noexcept override {
    if (get_last_error.exists()) get_last_error.unchecked();
  }

  Call<Status()> get_last_error = bind("hipGetLastError");
  Call<const char*(Status)> get_error_name = bind("hipGetErrorName");
  Call<const char*(Status)> get_error_string = bind("hipGetErrorString");
  Call<Status(int* device)> get_device = bind("hipGetDevice");
  Call<Status(int device)> set_device = bind("hipSetDevice");
  Call<Status(DeviceProperties*, int device)> get_properties = bind("hipGetDevicePropertiesR0600");
  Call<Status(DevicePropertiesBeforeHip6*, int device)> get_properties_before_hip6 =
      bind("hipGetDeviceProperties");
  Call<Status(Event*)> create_event = bind("hipEventCreate");
};

}  // namespace ckt::driver::hip
