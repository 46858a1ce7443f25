#include "ckt/host/tuned.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <unordered_map>

#include "ckt/host/errors.hpp"
#include "ckt/host/mutex.hpp"

namespace ckt {
namespace {

struct Held : TunedEntry {
  explicit Held(TunedEntry entry) : TunedEntry(std::move(entry)) {}

  mutable std::atomic_flag was_warned_of;
};

struct Table {
  std::deque<Held> entries;
  std::unordered_map<std::string_view, std::vector<const Held*>> by_problem;  // Fastest first.
};

TuningHooks& hooks() {
  static auto* set = new TuningHooks;
  return *set;
}

// This follows cache_dir() in Python, so that a process with nothing tuned never imports that. In
// doubt it says yes.
bool may_have_file(const Target& target) {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string(value ? value : "");
  };
  std::string folder = variable("CK_TILE_CACHE_DIR");
  if (folder.empty()) {
    folder = variable("XDG_CACHE_HOME");
    if (folder.empty()) folder = variable("HOME").empty() ? "~" : variable("HOME") + "/.cache";
    if (!folder.starts_with('/')) return true;
    folder += "/ck_tile_py";
  }
  if (folder.starts_with('~')) return true;
  return access((folder + "/tuning/" + target.name + ".json").c_str(), F_OK) == 0;
}

// One target's table, which is replaced whole.
class Shelf {
 public:
  static Shelf& of(const Target& target) {
    static Shelf* shelves = new Shelf[targets().size()];
    return shelves[&target - targets().data()];
  }

  // Null if there are no entries.
  std::shared_ptr<const Table> table(const Target& target) {
    if (state_ == State::unread) {
      if (hooks().load && may_have_file(target)) hooks().load(target);
      State unread = State::unread;
      state_.compare_exchange_strong(unread, State::empty);
    }
    if (state_ == State::empty) return nullptr;
    const std::lock_guard lock(mutex_);
    return table_;
  }

  void replace(std::shared_ptr<const Table> table) {
    const std::lock_guard lock(mutex_);
    table_ = std::move(table);
    state_ = table_->entries.empty() ? State::empty : State::filled;
  }

 private:
  enum class State { unread, empty, filled };

  std::atomic<State> state_ = State::unread;
  Mutex mutex_;
  std::shared_ptr<const Table> table_;
};

std::string read_cpu_model() {
  std::ifstream facts("/proc/cpuinfo");
  // The first processor's facts end at an empty line.
  for (std::string line; std::getline(facts, line) && !line.empty();) {
    const size_t value = line.find_first_not_of(": \t", line.find(':'));
    if (line.starts_with("model name") && value != line.npos) return line.substr(value);
  }
  return "CPU";
}

// Null where any model of the target will do: in the simulator, and for a target that is absent.
const std::string* model_at(const Site& site) {
  if (site.device && site.device->info().backend != Backend::simulator) {
    return &model_of(*site.device);
  }
  if (site.target.backend == Backend::cpu) return &model_of(cpu_device());
  static const auto& present = *new std::vector<Gpu*>(gpus());
  for (const Gpu* gpu : present) {
    if (gpu->info().arch == site.target.name) return &model_of(*gpu);
  }
  return nullptr;
}

std::string describe(const std::string& model, const Target& target, int compute_units) {
  return join(model, " with ", compute_units,
              target.backend == Backend::cpu ? " threads" : " compute units");
}

}  // namespace

void set_tuned_entries(const Target& target, std::vector<TunedEntry> entries) {
  std::ranges::stable_sort(entries, {}, &TunedEntry::seconds);
  auto table = std::make_shared<Table>();
  for (TunedEntry& entry : entries) {
    const Held& held = table->entries.emplace_back(std::move(entry));
    table->by_problem[held.problem].push_back(&held);
  }
  Shelf::of(target).replace(std::move(table));
}

void set_tuning_hooks(TuningHooks given) { hooks() = std::move(given); }

const std::string& model_of(const Device& device) {
  if (device.info().backend != Backend::cpu) return device.info().name;
  static const auto* model = new std::string(read_cpu_model());
  return *model;
}

std::optional<Decision> tuned_decision(const Policy& policy, const Site& site, const Judge& judge,
                                       const Decision& modelled, std::vector<std::string>* notes) {
  const std::shared_ptr<const Table> table = Shelf::of(site.target).table(site.target);
  if (!table || !judge.has_exact_key()) return std::nullopt;
  const auto found = table->by_problem.find(judge.key());
  if (found == table->by_problem.end()) return std::nullopt;

  // The reason is put into words only if someone will read it.
  const auto ignore = [&](const Held& entry, bool is_stale, auto reason) {
    const bool warns = is_stale && hooks().warn && !entry.was_warned_of.test_and_set();
    if (!warns && !notes) return;
    const std::string text =
        join("the tuned entry for ", entry.problem, " is ignored, as ", reason());
    if (notes) notes->push_back(text);
    if (warns) hooks().warn(text + ". Tune the problem again to replace it.");
  };

  const std::string* model = model_at(site);
  const auto kernels = judge.kernels();
  bool was_tuned_here = false;
  for (const Held* entry : found->second) {
    if (entry->compute_units != site.compute_units || (model && entry->model != *model)) continue;
    was_tuned_here = true;
    const bool is_general = entry->among.empty();
    // A contest without the model's pick does not show that anything beats it.
    if (!is_general && std::ranges::count(entry->among, modelled.kernel->name) == 0) {
      ignore(*entry, false, [&] { return modelled.kernel->name + " did not compete for it"; });
      continue;
    }
    const auto winner = std::ranges::find(kernels, entry->kernel, &Kernel::name);
    if (winner == kernels.end()) {
      // A registry may well leave out a built-in kernel, and the built-in sets lack a user's own.
      const bool is_gone =
          (is_general || !policy.is_built_in()) &&
          std::ranges::count(judge.table().kernels(site.target), entry->kernel, &Kernel::name) == 0;
      ignore(*entry, is_gone, [&] {
        return join("its kernel ", entry->kernel, is_gone ? " is gone from" : " is not in",
                    " the registry '", policy.name(), "'");
      });
      continue;
    }
    const size_t position = winner - kernels.begin();
    const Estimate estimate = judge.estimate(position, entry->schedule);
    if (estimate.can_serve()) {
      return Decision{position, *winner, Basis::tuned, estimate.schedule, entry->seconds};
    }
    ignore(*entry, false,
           [&] { return join(entry->kernel, " cannot serve: ", judge.comment(position)); });
  }
  if (!was_tuned_here) {
    const Held& entry = *found->second.front();
    ignore(entry, true, [&] {
      return join("it was measured on ", describe(entry.model, site.target, entry.compute_units),
                  ", and this is ",
                  describe(model ? *model : site.target.name, site.target, site.compute_units));
    });
  }
  return std::nullopt;
}

}  // namespace ckt
