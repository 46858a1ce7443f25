// Chooses a kernel for an operation, explains the choice, and runs it.
#pragma once

#include "ckt/dispatcher/measuring.hpp"
#include "ckt/dispatcher/registry.hpp"

namespace ckt::dispatcher {

enum class SelectionStrategy {
  Model,      // The cost model's least estimate.
  FirstFit,   // The first in order of priority that can serve.
  Heuristic,  // The heuristic's first that can serve, or else as FirstFit.
};

// Gives kernels' names, or parts of names such as "128x128x32", the best first.
using Heuristic = std::function<std::vector<std::string>(const Problem&)>;

// Where a question is about. Without a target, it is the device of the operation's tensors.
struct Where {
  std::string arch = {};
  int compute_units = 0;  // Zero: as many as that device, or the target's usual part, has.
};

struct Explanation {
  struct Estimate {
    Kernel kernel;
    Schedule schedule;
    double seconds;  // The cost model's, and no measurement.
    std::string remark;
  };
  struct Refusal {
    Kernel kernel;
    std::string reason;
  };

  std::string problem;
  std::string arch;
  int compute_units;
  SelectionStrategy strategy;
  std::optional<Estimate> choice;
  std::vector<Estimate> ranking;  // The fastest first.
  std::vector<Refusal> refused;

  // A report for people.
  std::string text() const;
};

namespace detail {
class Chooser;
}

// Threads may share one, but not while one of them calls a setter.
class Dispatcher {
 public:
  // For the built-in kernels.
  explicit Dispatcher(SelectionStrategy strategy = SelectionStrategy::Model);
  // It follows later changes of the registry, and may outlive it.
  explicit Dispatcher(const Registry& registry,
                      SelectionStrategy strategy = SelectionStrategy::Model);

  void set_strategy(SelectionStrategy strategy);
  // Also makes that the strategy.
  void set_heuristic(Heuristic heuristic);

  // These three read no data and run nothing. Empty if no kernel can serve.
  std::optional<Kernel> select_kernel(const Operation& operation, const Where& where = {}) const;
  Explanation explain(const Operation& operation, const Where& where = {}) const;
  // The name of each kernel that the call launches, helpers too. Throws as `run` would.
  std::vector<std::string> plan(const Operation& operation, const Where& where = {}) const;

  // Gives the kernel that ran. On a GPU the work is only queued. If no kernel can serve, it writes
  // nothing, and an UnsupportedError gives each one's reason.
  Kernel run(const Operation& operation, Stream stream = nullptr) const;
  Kernel run_explicit(std::string_view kernel, const Operation& operation,
                      Stream stream = nullptr) const;

  // Makes a Reference, runs the operation, and checks the results.
  Validation validate(const Operation& operation) const;

 private:
  std::shared_ptr<const detail::Chooser> chooser_;
};

}  // namespace ckt::dispatcher
