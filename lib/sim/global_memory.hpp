// Checks global accesses against the strided arrays of a launch.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ckt/host/device.hpp"

namespace ckt::sim {

// The bytes that an extent's elements occupy: a dense run, repeated along each dimension.
class Footprint {
 public:
  explicit Footprint(const Extent& extent);

  const Extent& extent() const { return *extent_; }
  uintptr_t begin() const { return begin_; }
  uintptr_t end() const { return begin_ + span_; }

  bool covers(uintptr_t address, uint64_t bytes) const;

 private:
  struct Dimension {
    uint64_t size;
    uint64_t stride;      // In bytes, and positive.
    uint64_t inner_span;  // Of the dimensions before it.
  };

  // How many bytes of a run lie at and after `offset`, using the first `rank` dimensions.
  uint64_t run_left(uint64_t offset, size_t rank) const;

  const Extent* extent_;
  uintptr_t begin_;
  uint64_t span_ = 0;
  uint64_t run_ = 0;
  std::vector<Dimension> dimensions_;  // By rising stride.
};

class GlobalMemory {
 public:
  explicit GlobalMemory(std::span<const Extent> extents);

  // Throws Fault unless the access is aligned and lies wholly on the elements of one extent.
  void check(int lane, uintptr_t address, uint32_t bytes, uint32_t alignment, bool is_store) const;

 private:
  std::string describe(uintptr_t address, uint32_t bytes, bool is_store) const;

  std::vector<Footprint> footprints_;
};

}  // namespace ckt::sim
