// Finds and opens the runtimes' shared libraries.
#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <string>
#include <string_view>

#include "backends.hpp"
#include "ckt/host/errors.hpp"

namespace ckt::driver {
namespace {

constexpr int kOpenFlags = RTLD_NOW | RTLD_LOCAL;

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

std::string loader_error() {
  const char* words = dlerror();
  return words ? words : "unknown error";
}

// Matches by file name, since the copy in PyTorch's wheel may have any soname.
void* hip_library_in_process() {
  std::string found;
  const auto visit = [](dl_phdr_info* object, size_t, void* result) -> int {
    const std::string_view path = object->dlpi_name ? object->dlpi_name : "";
    if (!path.substr(path.rfind('/') + 1).starts_with("libamdhip64")) return 0;
    *static_cast<std::string*>(result) = path;
    return 1;
  };
  if (!dl_iterate_phdr(visit, &found)) return nullptr;
  return dlopen(found.c_str(), RTLD_LAZY | RTLD_NOLOAD);
}

void* installed_hip_library() {
  std::vector<std::string> folders = {""};  // The loader's own search.
  if (const std::string rocm = environment("ROCM_PATH"); !rocm.empty()) {
    folders.push_back(rocm + "/lib/");
  }
  folders.push_back("/opt/rocm/lib/");

  std::string broken;
  for (const char* soname : {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"}) {
    for (const std::string& folder : folders) {
      const std::string path = folder + soname;
      if (void* library = dlopen(path.c_str(), kOpenFlags)) return library;
      // A library that is there but does not load, for want of another, is worth a mention.
      const std::string error = loader_error();
      if (!error.starts_with(path + ": cannot open")) broken += join(" (", path, ": ", error, ")");
    }
  }
  throw DeviceError(
      join("no runtime: libamdhip64.so.7, .6 or .5 did not load from the library path, "
           "$ROCM_PATH/lib or /opt/rocm/lib",
           broken, "; CK_TILE_HIP_LIBRARY can give its path"));
}

}  // namespace

void* open_hip_library() {
  if (const std::string path = environment("CK_TILE_HIP_LIBRARY"); !path.empty()) {
    if (void* library = dlopen(path.c_str(), kOpenFlags)) return library;
    throw DeviceError(join("CK_TILE_HIP_LIBRARY=", path, " does not open: ", loader_error()));
  }
  // A second runtime would not know the first one's memory and streams.
  if (void* library = hip_library_in_process()) return library;
  return installed_hip_library();
}

void* open_cuda_library() {
  if (void* library = dlopen("libcuda.so.1", kOpenFlags)) return library;
  throw DeviceError(join("no driver: ", loader_error()));
}

}  // namespace ckt::driver
