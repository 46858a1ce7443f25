// A recording stand-in for libamdhip64. It runs no kernel, but refuses what a real runtime would.
//
//   c++ -shared -fPIC hip_stand_in.cpp -o libhip_stand_in.so
//
//   HIP_STAND_IN_DEVICES  The devices' targets, separated by commas. Empty for no device.
//   HIP_STAND_IN_LOG      A file that gets one line of JSON for each call.
//   HIP_STAND_IN_FAIL     A call that is to fail. It is unset on use, so the call fails once.
//
// With -DHIP_STAND_IN_OLD it has the properties of HIP 5, and neither pools nor stream capture.
// It shares no declaration with lib/gpu, so that a mistake there is not repeated here.
#include <elf.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#define HIP_API extern "C" __attribute__((visibility("default")))

namespace {

enum Error {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kInvalidConfiguration = 9,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidImage = 200,
  kNoBinaryForGpu = 209,
  kInvalidHandle = 400,
  kNotFound = 500,
  kUnknown = 999,
};

struct ErrorWords {
  const char* name;
  const char* meaning;
};

ErrorWords words_of(int error) {
  switch (error) {
    case kSuccess:
      return {"hipSuccess", "no error"};
    case kInvalidValue:
      return {"hipErrorInvalidValue", "invalid argument"};
    case kOutOfMemory:
      return {"hipErrorOutOfMemory", "out of memory"};
    case kInvalidConfiguration:
      return {"hipErrorInvalidConfiguration", "invalid configuration argument"};
    case kNoDevice:
      return {"hipErrorNoDevice", "no ROCm-capable device is detected"};
    case kInvalidDevice:
      return {"hipErrorInvalidDevice", "invalid device ordinal"};
    case kInvalidImage:
      return {"hipErrorInvalidImage", "device kernel image is invalid"};
    case kNoBinaryForGpu:
      return {"hipErrorNoBinaryForGpu", "no kernel image is available for execution on the device"};
    case kInvalidHandle:
      return {"hipErrorInvalidHandle", "invalid resource handle"};
    case kNotFound:
      return {"hipErrorNotFound", "named symbol not found"};
    default:
      return {"hipErrorUnknown", "unknown error"};
  }
}

using Clock = std::chrono::steady_clock;

enum class Kind { module, function, stream, event, pool };

struct Object {
  Kind kind = Kind::module;
  int device = 0;
  std::string_view image;  // Of a module. Not copied: a real runtime may keep the pointer too.
  std::string name;        // Of a function.
  Clock::time_point recorded_at;
};

struct Allocation {
  size_t bytes;
  int device;
};

struct State {
  std::mutex mutex;
  std::map<uintptr_t, Object> objects;
  std::map<uintptr_t, Allocation> allocations;
  uintptr_t next_handle = 0x1000;  // Never reused, so that a stale handle is noticed.
};

State& state = *new State;  // Outlives the caller's destructors.
thread_local int current_device = 0;
thread_local int capture_mode = 0;
thread_local int last_error = kSuccess;

uintptr_t number(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

std::vector<std::string> targets() {
  const char* setting = std::getenv("HIP_STAND_IN_DEVICES");
  std::istringstream list(setting ? setting : "gfx942:sramecc+:xnack-,gfx1100");
  std::vector<std::string> result;
  for (std::string target; std::getline(list, target, ',');) result.push_back(target);
  return result;
}

bool is_device(int device) { return device >= 0 && device < static_cast<int>(targets().size()); }

// One call: it holds the lock, and writes the line of the log.
class Call {
 public:
  explicit Call(const char* name, const void* stream = nullptr) : lock_(state.mutex), name_(name) {
    line_ << "{\"name\": \"" << name << '"';
    note("device", current_device).note("stream", number(stream));
    note("capture_mode", capture_mode);
  }

  template <class Value>
  Call& note(const char* key, const Value& json) {
    line_ << ", \"" << key << "\": " << json;
    return *this;
  }

  Call& note_text(const char* key, const std::string& text) { return note(key, '"' + text + '"'); }

  Call& note_triple(const char* key, unsigned x, unsigned y, unsigned z) {
    note(key, '[').line_ << x << ", " << y << ", " << z << ']';
    return *this;
  }

  template <class Body>
  int run(Body body) {
    const int status = is_told_to_fail() ? kUnknown : body();
    if (status != kSuccess) last_error = status;
    return log(status);
  }

  int log(int status) {
    note("status", status);
    const char* path = std::getenv("HIP_STAND_IN_LOG");
    if (std::FILE* file = path ? std::fopen(path, "a") : nullptr) {
      std::fprintf(file, "%s}\n", line_.str().c_str());
      std::fclose(file);
    }
    return status;
  }

 private:
  bool is_told_to_fail() const {
    const char* doomed = std::getenv("HIP_STAND_IN_FAIL");
    if (!doomed || name_ != doomed) return false;
    unsetenv("HIP_STAND_IN_FAIL");
    return true;
  }

  std::lock_guard<std::mutex> lock_;
  std::string_view name_;
  std::ostringstream line_;
};

Object& create(Kind kind, void** handle) {
  *handle = reinterpret_cast<void*>(state.next_handle += 16);
  Object& object = state.objects[number(*handle)];
  object.kind = kind;
  object.device = current_device;
  return object;
}

Object* find_on_any_device(Kind kind, const void* handle) {
  const auto found = state.objects.find(number(handle));
  return found != state.objects.end() && found->second.kind == kind ? &found->second : nullptr;
}

Object* find(Kind kind, const void* handle) {
  Object* object = find_on_any_device(kind, handle);
  return object && object->device == current_device ? object : nullptr;
}

Error destroy(Kind kind, const void* handle) {
  if (!find(kind, handle)) return kInvalidHandle;
  state.objects.erase(number(handle));
  return kSuccess;
}

// 0, 1 and 2 are the null, legacy and per-thread streams.
bool is_stream(const void* stream) { return number(stream) <= 2 || find(Kind::stream, stream); }

Error allocate(void** memory, size_t bytes) {
  constexpr size_t kCapacity = size_t{192} << 30;
  *memory = nullptr;
  if (bytes == 0) return kSuccess;
  if (bytes > kCapacity || posix_memalign(memory, 256, bytes) != 0) return kOutOfMemory;
  state.allocations[number(*memory)] = {bytes, current_device};
  return kSuccess;
}

Error release(void* memory) {
  if (!memory) return kSuccess;
  const auto found = state.allocations.find(number(memory));
  if (found == state.allocations.end() || found->second.device != current_device) {
    return kInvalidValue;
  }
  state.allocations.erase(found);
  std::free(memory);
  return kSuccess;
}

bool is_device_range(const void* begin, size_t bytes) {
  const auto after = state.allocations.upper_bound(number(begin));
  if (after == state.allocations.begin()) return false;
  const auto& [base, allocation] = *std::prev(after);
  return allocation.device == current_device && bytes <= allocation.bytes &&
         number(begin) - base <= allocation.bytes - bytes;
}

Error copy(void* to, const void* from, const void* on_device, size_t bytes, const void* stream) {
  if (!is_stream(stream)) return kInvalidHandle;
  if (!to || !from || !is_device_range(on_device, bytes)) return kInvalidValue;
  std::memcpy(to, from, bytes);
  return kSuccess;
}

Error fill_properties(char* properties, int device, size_t bytes, size_t arch_offset) {
  if (!is_device(device)) return kInvalidDevice;
  std::memset(properties, 0x55, bytes);
  std::snprintf(properties, 256, "Stand-in %d", device);
  std::snprintf(properties + arch_offset, 256, "%s", targets()[device].c_str());
  return kSuccess;
}

bool contains(std::string_view image, const std::string& part) {
  return image.find(part) != std::string_view::npos;
}

}  // namespace

// Devices and errors.

HIP_API int hipInit(unsigned flags) {
  return Call(__func__).run([&] {
    return flags != 0 ? kInvalidValue : targets().empty() ? kInvalidDevice : kSuccess;
  });
}

HIP_API int hipGetDeviceCount(int* count) {
  return Call(__func__).run([&] {
    *count = static_cast<int>(targets().size());
    return *count > 0 ? kSuccess : kNoDevice;
  });
}

HIP_API int hipGetDevice(int* device) {
  return Call(__func__).run([&] {
    *device = current_device;
    return kSuccess;
  });
}

HIP_API int hipSetDevice(int device) {
  return Call(__func__).note("to", device).run([&] {
    if (!is_device(device)) return kInvalidDevice;
    current_device = device;
    return kSuccess;
  });
}

HIP_API int hipGetLastError() {
  const int error = last_error;
  last_error = kSuccess;
  return Call(__func__).log(error);
}

HIP_API const char* hipGetErrorName(int error) {
  Call(__func__).log(kSuccess);
  return words_of(error).name;
}

HIP_API const char* hipGetErrorString(int error) {
  Call(__func__).log(kSuccess);
  return words_of(error).meaning;
}

HIP_API int hipGetDeviceProperties(char* properties, int device) {
  return Call(__func__).run([&] { return fill_properties(properties, device, 792, 396); });
}

HIP_API int hipDeviceGetAttribute(int* value, int attribute, int device) {
  constexpr int kMultiprocessorCount = 63;
  return Call(__func__).note("attribute", attribute).run([&] {
    if (!is_device(device)) return kInvalidDevice;
    if (attribute != kMultiprocessorCount) return kInvalidValue;
    *value = targets()[device].rfind("gfx9", 0) == 0 ? 304 : 48;
    return kSuccess;
  });
}

// Modules.

HIP_API int hipModuleLoadData(void** module, const char* image) {
  return Call(__func__).run([&] {
    if (!image || std::strncmp(image, ELFMAG, SELFMAG) != 0) return kInvalidImage;
    Elf64_Ehdr header;
    std::memcpy(&header, image, sizeof header);
    if (header.e_machine != EM_AMDGPU || header.e_type != ET_DYN) return kInvalidImage;
    // The linker writes the section headers last.
    const std::string_view bytes(image, header.e_shoff + header.e_shnum * header.e_shentsize);
    const std::string target = targets().at(current_device);
    if (!contains(bytes, "amdhsa--" + target.substr(0, target.find(':')))) return kNoBinaryForGpu;
    create(Kind::module, module).image = bytes;
    return kSuccess;
  });
}

HIP_API int hipModuleGetFunction(void** function, void* module, const char* name) {
  return Call(__func__).note_text("kernel", name).run([&] {
    const Object* owner = find(Kind::module, module);
    if (!owner) return kInvalidHandle;
    const std::string descriptor_symbol = '\0' + std::string(name) + ".kd" + '\0';
    if (!contains(owner->image, descriptor_symbol)) return kNotFound;
    create(Kind::function, function).name = name;
    return kSuccess;
  });
}

HIP_API int hipModuleLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                  unsigned block_x, unsigned block_y, unsigned block_z,
                                  unsigned dynamic_lds_bytes, void* stream, void** arguments,
                                  void** extra) {
  Call call(__func__, stream);
  const Object* kernel = find(Kind::function, function);
  // HIP accepts these keys in this order only.
  const bool has_buffer = extra && number(extra[0]) == 1 && extra[1] && number(extra[2]) == 2 &&
                          extra[3] && number(extra[4]) == 3;
  const size_t argument_bytes = has_buffer ? *static_cast<size_t*>(extra[3]) : 0;
  std::string argument;
  for (size_t index = 0; index < argument_bytes; ++index) {
    const unsigned char byte = static_cast<unsigned char*>(extra[1])[index];
    argument += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  }
  call.note_text("kernel", kernel ? kernel->name : "");
  call.note_triple("grid", grid_x, grid_y, grid_z).note_triple("block", block_x, block_y, block_z);
  call.note("dynamic_lds_bytes", dynamic_lds_bytes);
  call.note("argument_bytes", argument_bytes).note_text("argument", argument);
  return call.run([&] {
    if (!kernel || !is_stream(stream)) return kInvalidHandle;
    if (arguments || !has_buffer) return kInvalidValue;
    const uint64_t threads = uint64_t{block_x} * block_y * block_z;
    if (threads == 0 || threads > 1024 || std::min({grid_x, grid_y, grid_z}) == 0 ||
        uint64_t{grid_x} * block_x > UINT32_MAX) {
      return kInvalidConfiguration;
    }
    return kSuccess;
  });
}

// Memory.

HIP_API int hipMalloc(void** memory, size_t bytes) {
  return Call(__func__).note("bytes", bytes).run([&] { return allocate(memory, bytes); });
}

HIP_API int hipFree(void* memory) {
  return Call(__func__).run([&] { return release(memory); });
}

HIP_API int hipMemcpyHtoDAsync(void* to, const void* from, size_t bytes, void* stream) {
  return Call(__func__, stream).note("bytes", bytes).run([&] {
    return copy(to, from, to, bytes, stream);
  });
}

HIP_API int hipMemcpyDtoHAsync(void* to, const void* from, size_t bytes, void* stream) {
  return Call(__func__, stream).note("bytes", bytes).run([&] {
    return copy(to, from, from, bytes, stream);
  });
}

// Streams and events.

HIP_API int hipStreamCreateWithFlags(void** stream, unsigned flags) {
  return Call(__func__).note("flags", flags).run([&] {
    if (flags > 1) return kInvalidValue;
    create(Kind::stream, stream);
    return kSuccess;
  });
}

HIP_API int hipStreamDestroy(void* stream) {
  return Call(__func__, stream).run([&] { return destroy(Kind::stream, stream); });
}

HIP_API int hipStreamSynchronize(void* stream) {
  return Call(__func__, stream).run([&] { return is_stream(stream) ? kSuccess : kInvalidHandle; });
}

HIP_API int hipStreamWaitEvent(void* stream, void* event, unsigned flags) {
  return Call(__func__, stream).run([&] {
    if (!is_stream(stream) || !find_on_any_device(Kind::event, event)) return kInvalidHandle;
    return flags == 0 ? kSuccess : kInvalidValue;
  });
}

HIP_API int hipEventCreate(void** event) {
  return Call(__func__).run([&] {
    create(Kind::event, event);
    return kSuccess;
  });
}

HIP_API int hipEventDestroy(void* event) {
  return Call(__func__).run([&] { return destroy(Kind::event, event); });
}

HIP_API int hipEventRecord(void* event, void* stream) {
  return Call(__func__, stream).run([&] {
    Object* object = find(Kind::event, event);
    if (!object || !is_stream(stream)) return kInvalidHandle;
    object->recorded_at = Clock::now();
    return kSuccess;
  });
}

HIP_API int hipEventQuery(void* event) {
  return Call(__func__).run([&] { return find(Kind::event, event) ? kSuccess : kInvalidHandle; });
}

HIP_API int hipEventSynchronize(void* event) {
  return Call(__func__).run([&] { return find(Kind::event, event) ? kSuccess : kInvalidHandle; });
}

HIP_API int hipEventElapsedTime(float* milliseconds, void* start, void* stop) {
  return Call(__func__).run([&] {
    const Object* first = find(Kind::event, start);
    const Object* last = find(Kind::event, stop);
    for (const Object* event : {first, last}) {
      if (!event || event->recorded_at == Clock::time_point()) return kInvalidHandle;
    }
    const auto elapsed = last->recorded_at - first->recorded_at;
    *milliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
    return kSuccess;
  });
}

#ifndef HIP_STAND_IN_OLD

HIP_API int hipGetDevicePropertiesR0600(char* properties, int device) {
  return Call(__func__).run([&] { return fill_properties(properties, device, 1472, 1160); });
}

HIP_API int hipThreadExchangeStreamCaptureMode(int* mode) {
  return Call(__func__).run([&] {
    if (*mode < 0 || *mode > 2) return kInvalidValue;
    std::swap(*mode, capture_mode);
    return kSuccess;
  });
}

HIP_API int hipMemPoolCreate(void** pool, const void* properties) {
  return Call(__func__).run([&] {
    // Pinned, not shared, on this device; the rest is reserved.
    const int expected[22] = {1, 0, 1, current_device};
    if (std::memcmp(properties, expected, sizeof expected) != 0) return kInvalidValue;
    create(Kind::pool, pool);
    return kSuccess;
  });
}

HIP_API int hipMemPoolSetAttribute(void* pool, int attribute, const uint64_t* value) {
  constexpr int kReleaseThreshold = 4;
  Call call(__func__);
  return call.run([&] {
    if (!find(Kind::pool, pool) || attribute != kReleaseThreshold) return kInvalidValue;
    call.note("release_threshold", *value);
    return kSuccess;
  });
}

HIP_API int hipMallocFromPoolAsync(void** memory, size_t bytes, void* pool, void* stream) {
  return Call(__func__, stream).note("bytes", bytes).run([&] {
    if (!find(Kind::pool, pool)) return kInvalidValue;
    return is_stream(stream) ? allocate(memory, bytes) : kInvalidHandle;
  });
}

HIP_API int hipFreeAsync(void* memory, void* stream) {
  return Call(__func__, stream).run([&] {
    if (!memory) return kInvalidValue;
    return is_stream(stream) ? release(memory) : kInvalidHandle;
  });
}

#endif
