#pragma once

#include <map>

#include "ckt/host/mutex.hpp"

namespace ckt {

// Values that are made once, on first use, and then never move or change. Thread-safe.
template <class Key, class Value>
class LazyMap {
 public:
  template <class Make>
  const Value& get(const Key& key, Make make) {
    const std::lock_guard lock(mutex_);
    const auto found = values_.find(key);
    return found != values_.end() ? found->second : values_.emplace(key, make()).first->second;
  }

 private:
  Mutex mutex_;
  std::map<Key, Value> values_;
};

}  // namespace ckt
