// Kernels, and collections of them.
#pragma once

#include <functional>
#include <optional>

#include "ckt/dispatcher/tensor.hpp"

namespace ckt {
struct Kernel;
}

namespace ckt::dispatcher {

// A handle, cheap to copy and valid as long as the process.
class Kernel {
 public:
  // Stable, unique across targets, and the same as in Python.
  const std::string& name() const;
  // "gemm", "conv", "attention_backward", ...
  const std::string& op() const;
  const std::string& arch() const;
  // A field of its KernelConfig, such as "pipeline" or "tile_m"; empty, or zero, if it lacks that.
  std::string field(std::string_view name) const;
  int number(std::string_view name) const;
  // Whether this program has its code for the device.
  bool runs_on(Device device) const;

  bool operator==(const Kernel& other) const { return name() == other.name(); }

 private:
  friend detail::Access;
  explicit Kernel(const ckt::Kernel* native) : native_(native) {}
  const ckt::Kernel* native_;
};

// Any other integer is a priority too.
struct Priority {
  static constexpr int Low = 0, Normal = 1, High = 2;
};

namespace detail {
struct RegistryState;
}

// Threads may share one. A copy is independent.
class Registry {
 public:
  explicit Registry(std::string name = "default");
  Registry(const Registry& other);
  Registry& operator=(const Registry& other);

  // The library's kernels for the CPU and the targets built, with Priority::Low.
  static Registry built_in();
  // Those of another target, which selection can rank even if they cannot run.
  static Registry built_in(std::string_view arch);
  // The kernels that this program declared: all, or one set's, which gives the registry its name.
  static Registry declared();
  static Registry declared(std::string_view set);

  std::string name() const;
  void set_name(std::string name);

  // A kernel that is there already changes only for a strictly higher priority. These two say
  // whether, and how many, did.
  bool register_kernel(Kernel kernel, int priority = Priority::Normal);
  // With the other's priorities, unless one is given.
  size_t merge_from(const Registry& other, std::optional<int> priority = {});
  void clear();

  size_t size() const;
  // From the highest priority down; within one, in the order registered.
  std::vector<Kernel> get_all() const;
  std::optional<Kernel> lookup(std::string_view name) const;
  std::optional<int> priority(std::string_view name) const;
  // New registries. `field` is one of KernelConfig's.
  Registry filter(std::string_view field, std::string_view value) const;
  Registry filter(const std::function<bool(const Kernel&)>& keep) const;

  // A GPU that some of its kernels run on; else a simulator; else the CPU. Or DeviceError.
  Device best_device() const;

  // Composable Kernel's full export, as Python's Registry.to_json writes it.
  std::string export_json() const;
  // Replaces the file atomically, or throws std::system_error.
  void export_json_to_file(const std::string& path) const;
  // Exports now, and after every change.
  void enable_auto_export(const std::string& path);
  void disable_auto_export();

 private:
  friend detail::Access;
  std::shared_ptr<detail::RegistryState> state_;
};

}  // namespace ckt::dispatcher
