#include "ckt/host/kernel.hpp"

#include <cstdio>
#include <cstdlib>

#include "ckt/host/errors.hpp"
#include "ckt/host/linked_code.hpp"

namespace ckt {
namespace {

CodeProvider code_provider;
thread_local const Kernel* latest_kernel = nullptr;

}  // namespace

Kernel::Kernel(std::string_view row_text)
    : row(row_text),
      name(row.text("name")),
      op(row.text("op")),
      arch(row.text("arch")),
      threads(row.integer("threads")),
      lds_bytes(row.integer("lds_bytes")) {}

Kernel::Kernel(const EmbeddedKernel& embedded) : Kernel(std::string_view(embedded.row)) {
  code = {embedded.code_begin, embedded.code_end};
  if (embedded.resources) resources = embedded.resources;
  cpu_function = embedded.cpu_function;
}

void set_code_provider(CodeProvider provider) { code_provider = std::move(provider); }

std::string provide_code(const Kernel& kernel, CodeKind kind) {
  if (auto path = linked_code_path(kernel.name, kind)) return *path;
  if (code_provider) return code_provider(kernel, kind);
  throw DeviceError(join(kernel.name, " was not built in",
                         kind == CodeKind::simulator
                             ? " for the simulator, where a C++ program runs only what it declares"
                             : ": add its target to GPU_TARGETS, or declare it in the program"));
}

const Kernel* last_kernel() { return latest_kernel; }
void set_last_kernel(const Kernel* kernel) { latest_kernel = kernel; }

bool logs_choices() {
  static const bool on = [] {
    const char* setting = std::getenv("CK_TILE_LOG");
    return setting && *setting && std::string_view(setting) != "0";
  }();
  return on;
}

void log_choice(const std::string& problem, const Kernel& kernel, const std::string& detail) {
  std::fprintf(stderr, "ck_tile_py: %s: %s%s\n", problem.c_str(), kernel.name.c_str(),
               detail.c_str());
}

}  // namespace ckt
