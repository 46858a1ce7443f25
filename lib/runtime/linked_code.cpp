#include "ckt/host/linked_code.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "ckt/host/errors.hpp"
#include "ckt/host/mutex.hpp"

namespace ckt {
namespace {

struct LinkedCode {
  std::string bytes;
  int file = -1;
};

struct LinkedCodes {
  static LinkedCodes& all() {
    static auto* codes = new LinkedCodes;
    return *codes;
  }

  Mutex mutex;
  std::map<std::pair<std::string, CodeKind>, LinkedCode> by_kernel;
};

// It stays open, as dlopen knows a library by its path, which another would then take.
int file_in_memory(const std::string& name, std::string_view bytes) {
  const int file = memfd_create(name.c_str(), MFD_CLOEXEC);
  while (file >= 0 && !bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) break;
    if (written > 0) bytes.remove_prefix(written);
  }
  if (file >= 0 && bytes.empty()) return file;
  const std::string reason = std::strerror(errno);
  if (file >= 0) close(file);
  throw DeviceError(join("cannot make a file in memory for ", name, ": ", reason));
}

}  // namespace

void add_linked_code(std::string_view kernel, CodeKind kind, std::string_view code) {
  LinkedCodes& codes = LinkedCodes::all();
  const std::lock_guard lock(codes.mutex);
  codes.by_kernel.try_emplace({std::string(kernel), kind}, LinkedCode{std::string(code)});
}

bool has_linked_code(std::string_view kernel, CodeKind kind) {
  LinkedCodes& codes = LinkedCodes::all();
  const std::lock_guard lock(codes.mutex);
  return codes.by_kernel.contains({std::string(kernel), kind});
}

std::optional<std::string> linked_code_path(std::string_view kernel, CodeKind kind) {
  LinkedCodes& codes = LinkedCodes::all();
  const std::lock_guard lock(codes.mutex);
  const auto found = codes.by_kernel.find({std::string(kernel), kind});
  if (found == codes.by_kernel.end()) return std::nullopt;
  LinkedCode& code = found->second;
  if (code.file < 0) code.file = file_in_memory(found->first.first, code.bytes);
  return join("/proc/self/fd/", std::to_string(code.file));
}

}  // namespace ckt
