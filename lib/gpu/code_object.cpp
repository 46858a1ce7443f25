#include "code_object.hpp"

#include <elf.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "ckt/host/errors.hpp"

namespace ckt::driver {
namespace {

// Runtimes are given no size, and would read past the end of a file that was cut short.
bool is_truncated(std::string_view code) {
  Elf64_Ehdr header;
  if (code.size() < sizeof header) return true;
  if (!code.starts_with(ELFMAG)) return false;
  std::memcpy(&header, code.data(), sizeof header);
  const auto overruns = [&](uint64_t offset, uint64_t count, uint64_t entry_bytes) {
    return offset > code.size() || count * entry_bytes > code.size() - offset;
  };
  return overruns(header.e_shoff, header.e_shnum, header.e_shentsize) ||
         overruns(header.e_phoff, header.e_phnum, header.e_phentsize);
}

}  // namespace

std::string read_code_object(const Kernel& kernel) {
  if (!kernel.code.empty()) return std::string(kernel.code);

  const std::string path = provide_code(kernel, CodeKind::device);
  std::ifstream file(path, std::ios::binary);
  if (!file) throw DeviceError(join("cannot read the code of ", kernel.name, " from ", path));
  std::ostringstream bytes;
  bytes << file.rdbuf();
  std::string code = bytes.str();
  if (is_truncated(code)) {
    throw DeviceError(join(path, " is cut short; delete it to compile ", kernel.name, " again"));
  }
  return code;
}

}  // namespace ckt::driver
