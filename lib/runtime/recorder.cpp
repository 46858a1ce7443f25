#include "ckt/host/recorder.hpp"

#include <atomic>

#include "ckt/host/mutex.hpp"

namespace ckt {
namespace {

Mutex mutex;
constinit std::atomic<bool> any_open = false;

// Never destroyed, as other threads may call while the process ends.
std::vector<Recorder*>& open_recorders() {
  static auto* recorders = new std::vector<Recorder*>;
  return *recorders;
}

}  // namespace

Recorder::Recorder() {
  const std::lock_guard lock(mutex);
  open_recorders().push_back(this);
  any_open = true;
}

void Recorder::close() {
  const std::lock_guard lock(mutex);
  std::erase(open_recorders(), this);
  any_open = !open_recorders().empty();
}

Recorder::Counts Recorder::counts() const {
  const std::lock_guard lock(mutex);
  return counts_;
}

bool Recorder::is_any_open() { return any_open.load(std::memory_order_relaxed); }

void Recorder::tell_all(const std::string& key) {
  const std::lock_guard lock(mutex);
  for (Recorder* recorder : open_recorders()) {
    const auto [found, is_new] = recorder->positions_.try_emplace(key, recorder->counts_.size());
    if (is_new) recorder->counts_.emplace_back(key, 0);
    ++recorder->counts_[found->second].second;
  }
}

}  // namespace ckt
