// What a registry holds. Dispatchers share it.
#pragma once

#include <ctime>

#include "access.hpp"
#include "ckt/host/mutex.hpp"

namespace ckt::dispatcher::detail {

struct RegistryEntry {
  Kernel kernel;
  int priority;
};

struct RegistryContents {
  std::string name;
  std::time_t changed_at;
  std::vector<RegistryEntry> entries = {};  // In order of priority.
};

struct RegistryState {
  RegistryContents snapshot() {
    const std::lock_guard lock(mutex);
    return contents;
  }

  Mutex mutex;
  RegistryContents contents;
  uint64_t version = 0;  // Counts the changes.
  std::string auto_export_path;
};

// The family tables' kernel of this name and target, or null.
const ckt::Kernel* built_in_kernel(std::string_view name, std::string_view arch);

std::string export_text(const RegistryContents& contents);
void replace_file(const std::string& path, const std::string& text);

}  // namespace ckt::dispatcher::detail
