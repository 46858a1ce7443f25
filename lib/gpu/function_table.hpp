// The kernels loaded on one GPU. Every launch looks here, so reading takes no lock.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>

#include "runtime.hpp"

namespace ckt::driver {

class FunctionTable {
 public:
  // Null if the kernel is not loaded.
  Function find(const Kernel& kernel) const {
    const Entry* entry = buckets_[bucket_of(kernel)].load(std::memory_order_acquire);
    while (entry && entry->kernel != &kernel) entry = entry->next;
    return entry ? entry->function : nullptr;
  }

  // One thread at a time, beside any number of readers.
  void insert(const Kernel& kernel, Function function) {
    auto& bucket = buckets_[bucket_of(kernel)];
    entries_.push_back({&kernel, function, bucket.load(std::memory_order_relaxed)});
    bucket.store(&entries_.back(), std::memory_order_release);
  }

 private:
  struct Entry {
    const Kernel* kernel;
    Function function;
    const Entry* next;
  };

  static constexpr size_t kBuckets = 509;  // Prime, so evenly spaced addresses spread out.

  static size_t bucket_of(const Kernel& kernel) {
    return reinterpret_cast<uintptr_t>(&kernel) % kBuckets;
  }

  std::atomic<const Entry*> buckets_[kBuckets] = {};
  std::deque<Entry> entries_;
};

}  // namespace ckt::driver
