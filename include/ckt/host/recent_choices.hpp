// The cost model's latest choices on this thread, so that a repeated call need not estimate again.
#pragma once

#include <array>
#include <memory>

#include "ckt/host/selection.hpp"

namespace ckt {

// Where the choice for the problem with this signature is kept. It is empty for a new one.
template <size_t kWords>
std::optional<Decision>& recent_choice(const std::array<uint64_t, kWords>& signature) {
  struct Entry {
    std::array<uint64_t, kWords> signature = {};
    std::optional<Decision> choice;
  };
  constexpr int kLog2Entries = 7;
  thread_local const auto entries = std::make_unique<Entry[]>(1 << kLog2Entries);
  uint64_t hash = 0;
  for (const uint64_t word : signature) hash = (hash + word) * 0x9e3779b97f4a7c15u;
  Entry& entry = entries[hash >> (64 - kLog2Entries)];
  if (entry.signature != signature) entry = {signature, std::nullopt};
  return entry.choice;
}

}  // namespace ckt
