#include <algorithm>
#include <cstdio>

#include "call.hpp"
#include "ckt/host/machine.hpp"
#include "registry.hpp"
#include "rehearsal.hpp"

namespace ckt::dispatcher {
namespace detail {

// A registry and a strategy, as the library's Policy. That never changes, so it is made again
// whenever the registry has.
class Chooser {
 public:
  Chooser(std::shared_ptr<RegistryState> registry, SelectionStrategy strategy, Heuristic heuristic)
      : registry(std::move(registry)), strategy(strategy), heuristic(std::move(heuristic)) {
    require_range("strategy", static_cast<int>(strategy), 0, 2);
  }

  // The policy for one call, which a heuristic is asked about.
  class Use {
   public:
    Use(const Chooser& chooser, const Call& call)
        : policy(chooser.policy()), outer_(std::exchange(current_call_, &call)) {}
    Use(const Use&) = delete;
    ~Use() { current_call_ = outer_; }

    const std::shared_ptr<const Policy> policy;

   private:
    const Call* outer_;
  };

  const std::shared_ptr<RegistryState> registry;  // Null for the built-in kernels.
  const SelectionStrategy strategy;
  const Heuristic heuristic;

 private:
  std::shared_ptr<const Policy> policy() const {
    const std::lock_guard lock(registry ? registry->mutex : mutex_);
    if (policy_ && (!registry || version_ == registry->version)) return policy_;
    std::optional<std::vector<const ckt::Kernel*>> kernels;
    if (registry) {
      version_ = registry->version;
      kernels.emplace();
      for (const RegistryEntry& entry : registry->contents.entries) {
        kernels->push_back(&Access::native(entry.kernel));
      }
    }
    Strategy native = strategy == SelectionStrategy::Model ? Strategy::model : Strategy::first_fit;
    Policy::Function function;
    if (strategy == SelectionStrategy::Heuristic && heuristic) {
      native = Strategy::function;
      function = [this, kernels](const std::string&, std::span<const ckt::Kernel* const> able) {
        return by_heuristic(able, kernels);
      };
    }
    return policy_ = std::make_shared<Policy>(registry ? registry->contents.name : "built-in",
                                              kernels, native, function);
  }

  size_t by_heuristic(std::span<const ckt::Kernel* const> able,
                      const std::optional<std::vector<const ckt::Kernel*>>& by_priority) const {
    for (const std::string& name : heuristic(current_call_->problem())) {
      // A whole name may be part of a longer one.
      for (const bool is_whole : {true, false}) {
        for (size_t i = 0; i < able.size(); ++i) {
          const std::string& own = able[i]->name;
          if (is_whole ? own == name : own.find(name) != own.npos) return i;
        }
      }
    }
    // Built-in kernels of one operation and target lie in one array, in their order.
    if (!by_priority) return std::ranges::min_element(able) - able.begin();
    return std::ranges::find(able, *std::ranges::find_first_of(*by_priority, able)) - able.begin();
  }

  static inline thread_local const Call* current_call_ = nullptr;

  mutable Mutex mutex_;
  mutable std::shared_ptr<const Policy> policy_;
  mutable uint64_t version_ = 0;
};

}  // namespace detail

namespace {

using detail::Access;
using detail::Call;
using detail::Chooser;

Site site_of(const Call& call, const Where& where) {
  detail::require_range("compute_units", where.compute_units, 0, 1 << 16);
  const ckt::Device& device = Access::native(call.arguments.device());
  const Target& asked = where.arch.empty() ? target_of(device) : target(where.arch);
  const int units = where.compute_units || !where.arch.empty() ? where.compute_units
                                                               : device.info().compute_units;
  return {asked, Machine(asked, units).compute_units};
}

Kernel run_call(const Chooser& chooser, const Call& call, const ckt::Kernel* kernel,
                Stream stream) {
  call.arguments.require_data();
  const Device device = call.arguments.device();
  // On a GPU that would wait for it. Its kernels clamp each index instead.
  if (!device.is_gpu()) call.check_indices();
  const Chooser::Use use(chooser, call);
  call.run(Access::native(device), stream, *use.policy, kernel);
  return Access::kernel(*last_kernel());
}

}  // namespace

Dispatcher::Dispatcher(SelectionStrategy strategy)
    : chooser_(std::make_shared<Chooser>(nullptr, strategy, nullptr)) {}

Dispatcher::Dispatcher(const Registry& registry, SelectionStrategy strategy)
    : chooser_(std::make_shared<Chooser>(Access::state(registry), strategy, nullptr)) {}

void Dispatcher::set_strategy(SelectionStrategy strategy) {
  chooser_ = std::make_shared<Chooser>(chooser_->registry, strategy, chooser_->heuristic);
}

void Dispatcher::set_heuristic(Heuristic heuristic) {
  chooser_ = std::make_shared<Chooser>(chooser_->registry, SelectionStrategy::Heuristic,
                                       std::move(heuristic));
}

std::optional<Kernel> Dispatcher::select_kernel(const Operation& operation,
                                                const Where& where) const {
  const Call& call = Access::call(operation);
  const Chooser::Use use(*chooser_, call);
  const auto decision = call.explain(site_of(call, where), *use.policy).decision;
  return decision ? std::optional(Access::kernel(*decision->kernel)) : std::nullopt;
}

Explanation Dispatcher::explain(const Operation& operation, const Where& where) const {
  const Call& call = Access::call(operation);
  const Site site = site_of(call, where);
  const Chooser::Use use(*chooser_, call);
  const ckt::Explanation native = call.explain(site, *use.policy);
  Explanation made{
      call.problem().key, site.target.name, site.compute_units, chooser_->strategy, {}, {}, {}};
  for (const Verdict& verdict : native.verdicts) {
    const Kernel kernel = Access::kernel(*verdict.kernel);
    if (!verdict.refusal.empty()) {
      made.refused.push_back({kernel, verdict.refusal});
      continue;
    }
    made.ranking.push_back({kernel, verdict.schedule, verdict.seconds, verdict.remark});
    if (native.decision && native.decision->kernel == verdict.kernel)
      made.choice = made.ranking.back();
  }
  return made;
}

std::vector<std::string> Dispatcher::plan(const Operation& operation, const Where& where) const {
  const Call& call = Access::call(operation);
  const Site site = site_of(call, where);
  const Chooser::Use use(*chooser_, call);
  if (site.target.backend == Backend::cpu) {
    // One kernel does it all. If there is none, the call throws before it touches anything.
    if (const auto kernel = select_kernel(operation, where)) return {kernel->name()};
  }
  detail::Rehearsal::take_launches();
  call.run(detail::Rehearsal::of(site.target, site.compute_units), nullptr, *use.policy, nullptr);
  return detail::Rehearsal::take_launches();
}

Kernel Dispatcher::run(const Operation& operation, Stream stream) const {
  return run_call(*chooser_, Access::call(operation), nullptr, stream);
}

Kernel Dispatcher::run_explicit(std::string_view name, const Operation& operation,
                                Stream stream) const {
  const ckt::Kernel* kernel = nullptr;
  std::string owner = "built-in";
  if (const auto& registry = chooser_->registry) {
    const std::lock_guard lock(registry->mutex);
    owner = registry->contents.name;
    for (const detail::RegistryEntry& entry : registry->contents.entries) {
      if (entry.kernel.name() == name) kernel = &Access::native(entry.kernel);
    }
  } else {
    kernel = detail::built_in_kernel(name, operation.device().arch());
  }
  if (kernel) return run_call(*chooser_, Access::call(operation), kernel, stream);
  throw UnsupportedError(join("the registry '", owner, "' has no kernel named '", name, "' for ",
                              operation.device().arch()));
}

Validation Dispatcher::validate(const Operation& operation) const {
  // Lest the reference overwrite the results of a call that cannot run.
  plan(operation);
  const Reference reference(operation);
  run(operation);
  return reference.check();
}

std::string Explanation::text() const {
  constexpr const char* kReasons[] = {"as the cost model ranks it first",
                                      "as it is the first in order of priority that can serve",
                                      "by the heuristic, or else by priority"};
  std::string report = join(problem, " on ", arch, " with ", compute_units,
                            arch == "cpu" ? " threads\n" : " compute units\n");
  if (!ranking.empty())
    report += "Ranking, by the cost model's estimate, which is not a measurement:\n";
  for (size_t i = 0; i < ranking.size(); ++i) {
    const Estimate& each = ranking[i];
    char place[64];
    std::snprintf(place, sizeof place, "%3zu. %10.1f us  ", i + 1, each.seconds * 1e6);
    report += place + each.kernel.name() + (each.remark.empty() ? "" : "  (" + each.remark + ")") +
              "  " + name_of(each.schedule) + "\n";
  }
  report += choice ? "Chosen: " + choice->kernel.name() + " with " + name_of(choice->schedule) +
                         ", " + kReasons[static_cast<int>(strategy)] + "\n"
                   : "No kernel can serve.\n";
  for (auto first = refused.begin(); first != refused.end(); ++first) {
    if (std::ranges::find(refused, first->reason, &Refusal::reason) != first) continue;
    report += "Refused, as " + first->reason + ":\n";
    for (const Refusal& each : refused) {
      if (each.reason == first->reason) report += "     " + each.kernel.name() + "\n";
    }
  }
  return report;
}

}  // namespace ckt::dispatcher
