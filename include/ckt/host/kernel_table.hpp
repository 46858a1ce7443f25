// The kernels of one family's sets, for every target.
#pragma once

#include <span>
#include <vector>

#include "ckt/host/lazy_map.hpp"
#include "ckt/host/target.hpp"

namespace ckt {

struct EmbeddedSet {
  std::string_view arch;
  std::span<const EmbeddedKernel> kernels;
};

class KernelTable {
 public:
  explicit KernelTable(std::span<const EmbeddedSet> sets) : sets_(sets) {}

  // Rows are parsed on first use, so that loading the library costs nothing.
  const std::vector<Kernel>& kernels(const Target& target);

 private:
  std::span<const EmbeddedSet> sets_;
  LazyMap<const Target*, std::vector<Kernel>> parsed_;
};

// Throws UnsupportedError unless the kernel is for this operation and target.
void require_match(const Kernel& kernel, std::string_view op, const Target& target);

}  // namespace ckt
