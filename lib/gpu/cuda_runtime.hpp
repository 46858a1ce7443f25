// What only the CUDA driver API declares.
#pragma once

#include "runtime.hpp"

namespace ckt::driver::cuda {

using Context = void*;

inline constexpr int kAttributeComputeUnits = 16;
inline constexpr int kAttributeCapabilityMajor = 75;
inline constexpr int kAttributeCapabilityMinor = 76;
inline constexpr int kFunctionMaxDynamicSharedBytes = 8;
inline constexpr unsigned kEventDefault = 0;

inline constexpr int kTensorMapUint8 = 0;
inline constexpr int kTensorMapUint16 = 1;
inline constexpr int kTensorMapFloat32 = 7;
inline constexpr int kTensorMapTfloat32 = 11;
inline constexpr int kTensorMapNoInterleave = 0;
inline constexpr int kTensorMapSwizzle128Bytes = 3;
// With 256, a convolution fetches channels long before it reads them, and may fetch them twice.
inline constexpr int kTensorMapPromote128Bytes = 2;
inline constexpr int kTensorMapZeroFill = 0;

inline constexpr int kLaunchMayStartEarly = 6;

struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {
  unsigned grid_x, grid_y, grid_z;
  unsigned block_x, block_y, block_z;
  unsigned dynamic_lds_bytes;
  Stream stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct CudaRuntime final : Runtime {
  explicit CudaRuntime(void* library) : Runtime(Backend::cuda, library) {}

  std::string describe(Status status) const override {
    const char* name = nullptr;
    const char* meaning = nullptr;
    get_error_name.attempt(status, &name);
    get_error_string.attempt(status, &meaning);
    return error_words(name, meaning);
  }

  Call<Status(Status, const char** name)> get_error_name = bind("cuGetErrorName");
  Call<Status(Status, const char** meaning)> get_error_string = bind("cuGetErrorString");
  Call<Status(int* device, int ordinal)> get_device = bind("cuDeviceGet");
  Call<Status(char* name, int capacity, int device)> get_device_name = bind("cuDeviceGetName");
  Call<Status(Context*, int device)> retain_primary_context = bind("cuDevicePrimaryCtxRetain");
  Call<Status(Context*)> get_context = bind("cuCtxGetCurrent");
  Call<Status(Context)> push_context = bind("cuCtxPushCurrent_v2");
  Call<Status(Context*)> pop_context = bind("cuCtxPopCurrent_v2");
  Call<Status(Function, int attribute, int value)> set_function_attribute =
      bind("cuFuncSetAttribute");
  Call<Status(const LaunchConfig*, Function, void** arguments, void** extra)> launch_configured =
      bind("cuLaunchKernelEx");
  Call<Status(Event*, unsigned flags)> create_event = bind("cuEventCreate");
  Call<Status(void* map, int type, uint32_t rank, void* data, const uint64_t* sizes,
              const uint64_t* outer_strides, const uint32_t* box, const uint32_t* element_strides,
              int interleave, int swizzle, int l2_promotion, int fill)>
      encode_tensor_map = bind("cuTensorMapEncodeTiled");
  Call<Status(void* map, int type, uint32_t rank, void* data, const uint64_t* sizes,
              const uint64_t* outer_strides, const int* lower_corner, const int* upper_corner,
              uint32_t channels, uint32_t pixels, const uint32_t* element_strides, int interleave,
              int swizzle, int l2_promotion, int fill)>
      encode_pixel_map = bind("cuTensorMapEncodeIm2col");
};

}  // namespace ckt::driver::cuda
