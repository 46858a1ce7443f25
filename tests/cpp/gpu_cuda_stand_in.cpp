// A stand-in for libcuda.so.1 with the calls that differ from HIP's, for gpu_cuda.cpp. It has
// three GPUs, and writes down its calls with the arguments that matter.
#include <cstdint>
#include <cstdio>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

namespace {

constexpr int kInvalidValue = 1;
constexpr int kInvalidContext = 201;
constexpr int kCapabilities[] = {90, 86, 120};

// A device's handle is not its ordinal, and its context is another number again.
constexpr int kFirstDevice = 10;
constexpr uintptr_t kFirstContext = 100;

std::ostringstream calls;
std::vector<uintptr_t> context_stack;

template <class... Arguments>
int note(const char* name, const Arguments&... arguments) {
  calls << name;
  ((calls << ' ' << arguments), ...);
  calls << "; ";
  return 0;
}

template <class... Arguments>
int note_in_context(const char* name, const Arguments&... arguments) {
  return context_stack.empty() ? kInvalidContext : note(name, arguments...);
}

}  // namespace

// The calls since the last time of asking.
std::string take_cuda_calls() { return std::exchange(calls, {}).str(); }

extern "C" {

int cuInit(unsigned flags) { return note(__func__, flags); }

int cuGetErrorName(int, const char** name) {
  *name = "CUDA_ERROR_INVALID_VALUE";
  return 0;
}

int cuGetErrorString(int, const char** meaning) {
  *meaning = "invalid argument";
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = std::size(kCapabilities);
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = kFirstDevice + ordinal;
  return 0;
}

int cuDeviceGetName(char* name, int capacity, int device) {
  std::snprintf(name, capacity, "Stand-in %d", device - kFirstDevice);
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const int capability = kCapabilities[device - kFirstDevice];
  *value = attribute == 75 ? capability / 10 : attribute == 76 ? capability % 10 : 132;
  return 0;
}

int cuDevicePrimaryCtxRetain(uintptr_t* context, int device) {
  *context = kFirstContext + device - kFirstDevice;
  return note(__func__, device);
}

int cuCtxGetCurrent(uintptr_t* context) {
  *context = context_stack.empty() ? 0 : context_stack.back();
  return 0;
}

int cuCtxPushCurrent_v2(uintptr_t context) {
  context_stack.push_back(context);
  return note("push", context);
}

int cuCtxPopCurrent_v2(uintptr_t* context) {
  if (context_stack.empty()) return kInvalidContext;
  *context = context_stack.back();
  context_stack.pop_back();
  return note("pop");
}

int cuModuleLoadData(const void** module, const char* image) {
  *module = image;
  return note_in_context(__func__, image);
}

int cuModuleGetFunction(const void** function, const void* module, const char* name) {
  *function = module;
  return note_in_context(__func__, name);
}

int cuFuncSetAttribute(void*, int attribute, int value) {
  return value > 227 * 1024 ? kInvalidValue : note_in_context(__func__, attribute, value);
}

int cuLaunchKernel(void*, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, uintptr_t stream,
                   void** arguments, void** extra) {
  if (extra || grid_y * grid_z * block_y * block_z != 1) return kInvalidValue;
  const int argument = *static_cast<const int*>(arguments[0]);
  return note_in_context(__func__, grid_x, block_x, shared_bytes, stream, argument);
}

int cuTensorMapEncodeTiled(void*, int type, uint32_t rank, void*, const uint64_t* sizes,
                           const uint64_t* strides, const uint32_t* box, const uint32_t* steps,
                           int interleave, int swizzle, int promotion, int fill) {
  if (rank != 2 || steps[0] != 1 || steps[1] != 1 || strides[0] % 16 != 0) return kInvalidValue;
  return note_in_context(__func__, type, "sizes", sizes[0], sizes[1], "stride", strides[0], "box",
                         box[0], box[1], "options", interleave, swizzle, promotion, fill);
}

}  // extern "C"
