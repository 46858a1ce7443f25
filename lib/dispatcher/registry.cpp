#include "registry.hpp"

#include <algorithm>
#include <utility>

#include "call.hpp"
#include "ckt/cpu/support.hpp"
#include "ckt/host/linked_code.hpp"

namespace ckt::dispatcher {
namespace {

using detail::Access;
using detail::RegistryContents;
using detail::RegistryEntry;

constexpr std::string_view kOps[] = {"gemm",
                                     "conv",
                                     "conv_backward_data",
                                     "conv_backward_weight",
                                     "attention",
                                     "attention_backward",
                                     "attention_kvcache"};
constexpr std::string_view kConfigFields[] = {
    "op",          "arch",     "dtype",        "layout",   "tile_m",      "tile_n",
    "tile_k",      "wave_m",   "wave_n",       "wave_k",   "warp_tile_m", "warp_tile_n",
    "warp_tile_k", "pipeline", "scheduler",    "epilogue", "cluster_m",   "tf32",
    "isa",         "dtype_b",  "block_scales", "head_dim", "head_dim_v",  "score_terms"};

void require_config_field(std::string_view name) {
  if (std::ranges::count(kConfigFields, name)) return;
  std::string known;
  for (const std::string_view field : kConfigFields) known.append(", ").append(field);
  throw std::invalid_argument(
      join("the field is '", name, "', but must be one of", known.substr(1)));
}

auto find_entry(std::vector<RegistryEntry>& entries, std::string_view name) {
  return std::find_if(entries.begin(), entries.end(),
                      [&](const RegistryEntry& entry) { return entry.kernel.name() == name; });
}

bool insert(RegistryContents& contents, RegistryEntry entry) {
  std::vector<RegistryEntry>& entries = contents.entries;
  if (const auto old = find_entry(entries, entry.kernel.name()); old != entries.end()) {
    if (entry.priority <= old->priority) return false;
    entries.erase(old);
  }
  auto place = entries.end();
  while (place != entries.begin() && place[-1].priority < entry.priority) --place;
  entries.insert(place, entry);
  return true;
}

// `edit` gives the number of changes.
template <class Edit>
size_t change(detail::RegistryState& state, Edit edit) {
  const std::lock_guard lock(state.mutex);
  const size_t changes = edit(state.contents);
  if (changes == 0) return 0;
  ++state.version;
  state.contents.changed_at = std::time(nullptr);
  if (!state.auto_export_path.empty()) {
    detail::replace_file(state.auto_export_path, detail::export_text(state.contents));
  }
  return changes;
}

// The tables have each name once, and the planners' helpers too.
void add_built_in(const Registry& registry, const Target& of) {
  for (KernelTable* table : detail::family_tables()) {
    for (const ckt::Kernel& kernel : table->kernels(of)) {
      if (!std::ranges::count(kOps, kernel.op)) continue;
      Access::state(registry)->contents.entries.push_back({Access::kernel(kernel), Priority::Low});
    }
  }
}

}  // namespace

const ckt::Kernel* detail::built_in_kernel(std::string_view name, std::string_view arch) {
  for (KernelTable* table : family_tables()) {
    for (const ckt::Kernel& kernel : table->kernels(target(arch))) {
      if (kernel.name == name) return &kernel;
    }
  }
  return nullptr;
}

const std::string& Kernel::name() const { return native_->name; }
const std::string& Kernel::op() const { return native_->op; }
const std::string& Kernel::arch() const { return native_->arch; }

std::string Kernel::field(std::string_view name) const {
  require_config_field(name);
  return native_->row.has(name) ? native_->row.text(name) : "";
}

int Kernel::number(std::string_view name) const {
  return field(name).empty() ? 0 : native_->row.integer(name);
}

bool Kernel::runs_on(Device device) const {
  if (device.arch() != arch()) return false;
  if (device.is_simulator()) return has_linked_code(name(), CodeKind::simulator);
  if (device.is_gpu()) return !native_->code.empty() || has_linked_code(name(), CodeKind::device);
  return native_->cpu_function && cpu::supports(field("isa"));
}

Registry::Registry(std::string name) : state_(std::make_shared<detail::RegistryState>()) {
  state_->contents = {std::move(name), std::time(nullptr)};
}

Registry::Registry(const Registry& other) : Registry() {
  state_->contents = other.state_->snapshot();
}

Registry& Registry::operator=(const Registry& other) {
  RegistryContents copy = other.state_->snapshot();
  change(*state_, [&](RegistryContents& contents) {
    contents = std::move(copy);
    return 1;
  });
  return *this;
}

Registry Registry::built_in() {
  Registry made("built-in");
  for (const Target& each : targets()) {
    if (each.built) add_built_in(made, each);
  }
  return made;
}

Registry Registry::built_in(std::string_view arch) {
  Registry made("built-in");
  add_built_in(made, target(arch));
  return made;
}

std::string Registry::name() const {
  const std::lock_guard lock(state_->mutex);
  return state_->contents.name;
}

void Registry::set_name(std::string name) {
  change(*state_, [&](RegistryContents& contents) {
    contents.name = std::move(name);
    return 1;
  });
}

bool Registry::register_kernel(Kernel kernel, int priority) {
  return change(*state_,
                [&](RegistryContents& contents) { return insert(contents, {kernel, priority}); });
}

size_t Registry::merge_from(const Registry& other, std::optional<int> priority) {
  const RegistryContents theirs = other.state_->snapshot();
  return change(*state_, [&](RegistryContents& contents) {
    size_t count = 0;
    for (const RegistryEntry& entry : theirs.entries) {
      count += insert(contents, {entry.kernel, priority.value_or(entry.priority)});
    }
    return count;
  });
}

void Registry::clear() {
  change(*state_,
         [](RegistryContents& contents) { return std::exchange(contents.entries, {}).size(); });
}

size_t Registry::size() const {
  const std::lock_guard lock(state_->mutex);
  return state_->contents.entries.size();
}

std::vector<Kernel> Registry::get_all() const {
  std::vector<Kernel> kernels;
  for (const RegistryEntry& entry : state_->snapshot().entries) kernels.push_back(entry.kernel);
  return kernels;
}

std::optional<Kernel> Registry::lookup(std::string_view name) const {
  const std::lock_guard lock(state_->mutex);
  const auto found = find_entry(state_->contents.entries, name);
  return found == state_->contents.entries.end() ? std::nullopt : std::optional(found->kernel);
}

std::optional<int> Registry::priority(std::string_view name) const {
  const std::lock_guard lock(state_->mutex);
  const auto found = find_entry(state_->contents.entries, name);
  return found == state_->contents.entries.end() ? std::nullopt : std::optional(found->priority);
}

Registry Registry::filter(const std::function<bool(const Kernel&)>& keep) const {
  Registry made = *this;
  std::erase_if(made.state_->contents.entries,
                [&](const RegistryEntry& entry) { return !keep(entry.kernel); });
  return made;
}

Registry Registry::filter(std::string_view field, std::string_view value) const {
  require_config_field(field);
  return filter([&](const Kernel& kernel) { return kernel.field(field) == value; });
}

Device Registry::best_device() const {
  const std::vector<Kernel> kernels = get_all();
  std::vector<Device> devices = Device::all();
  for (const Kernel& kernel : kernels) {
    if (!has_linked_code(kernel.name(), CodeKind::simulator)) continue;
    devices.insert(devices.end() - 1, Device("sim:" + kernel.arch()));
    break;
  }
  for (const Device& device : devices) {
    for (const Kernel& kernel : kernels) {
      if (kernel.runs_on(device)) return device;
    }
  }
  throw DeviceError(kernels.empty()
                        ? join("the registry '", name(), "' has no kernels")
                        : join("no kernel of the registry '", name(), "' can run here: the first, ",
                               kernels.front().name(), ", needs a ", kernels.front().arch()));
}

std::string Registry::export_json() const { return detail::export_text(state_->snapshot()); }

void Registry::export_json_to_file(const std::string& path) const {
  detail::replace_file(path, export_json());
}

void Registry::enable_auto_export(const std::string& path) {
  const std::lock_guard lock(state_->mutex);
  detail::replace_file(path, detail::export_text(state_->contents));
  state_->auto_export_path = path;
}

void Registry::disable_auto_export() {
  const std::lock_guard lock(state_->mutex);
  state_->auto_export_path.clear();
}

}  // namespace ckt::dispatcher
