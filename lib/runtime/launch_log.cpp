#include "ckt/host/launch_log.hpp"

#include <atomic>
#include <set>

#include "ckt/host/mutex.hpp"

namespace ckt {
namespace {

struct LaunchLog {
  Mutex mutex;
  std::set<const Kernel*> kernels;
};

constinit std::atomic<LaunchLog*> launch_log = nullptr;

}  // namespace

void start_launch_log() {
  static auto* log = new LaunchLog;
  launch_log = log;
}

void note_launch(const Kernel& kernel) {
  LaunchLog* log = launch_log;
  if (!log) return;
  const std::lock_guard lock(log->mutex);
  log->kernels.insert(&kernel);
}

std::vector<std::string> launched_kernels() {
  std::vector<std::string> names;
  if (LaunchLog* log = launch_log) {
    const std::lock_guard lock(log->mutex);
    for (const Kernel* kernel : log->kernels) names.push_back(kernel->name);
  }
  return names;
}

}  // namespace ckt
