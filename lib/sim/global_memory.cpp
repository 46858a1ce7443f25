#include "global_memory.hpp"

#include <algorithm>

#include "ckt/host/errors.hpp"
#include "request.hpp"

namespace ckt::sim {

Footprint::Footprint(const Extent& extent)
    : extent_(&extent), begin_(reinterpret_cast<uintptr_t>(extent.data)) {
  if (extent.rank < 0 || extent.rank > Extent::kMaxRank || extent.element_bytes <= 0) {
    throw SimulationError(join("extent '", extent.name, "' has rank ", extent.rank,
                               " and elements of ", extent.element_bytes, " bytes"));
  }
  std::vector<std::pair<uint64_t, uint64_t>> strides_and_sizes;
  for (int axis = 0; axis < extent.rank; ++axis) {
    const int64_t size = extent.sizes[axis];
    if (size <= 0) return;
    if (size == 1 || extent.strides[axis] == 0) continue;
    const int64_t stride = extent.strides[axis] * extent.element_bytes;
    if (stride < 0) begin_ += (size - 1) * stride;
    strides_and_sizes.emplace_back(std::abs(stride), size);
  }
  std::ranges::sort(strides_and_sizes);

  // Dimensions that leave no gap merge, so that dense arrays and sliding windows need no search.
  span_ = run_ = extent.element_bytes;
  for (const auto& [stride, size] : strides_and_sizes) {
    if (dimensions_.empty() && stride <= run_) {
      run_ += (size - 1) * stride;
    } else if (Dimension* inner = dimensions_.empty() ? nullptr : &dimensions_.back();
               inner && stride % inner->stride == 0 && stride / inner->stride <= inner->size) {
      inner->size += (size - 1) * (stride / inner->stride);
    } else {
      dimensions_.push_back({size, stride, span_});
    }
    span_ += (size - 1) * stride;
  }
}

uint64_t Footprint::run_left(uint64_t offset, size_t rank) const {
  if (rank == 0) return offset < run_ ? run_ - offset : 0;
  const auto& [size, stride, inner_span] = dimensions_[rank - 1];
  // More than one index is a candidate only where dimensions interleave.
  for (uint64_t index = std::min(offset / stride, size - 1);; --index) {
    const uint64_t rest = offset - index * stride;
    if (rest >= inner_span) return 0;
    if (const uint64_t left = run_left(rest, rank - 1); left > 0 || index == 0) return left;
  }
}

bool Footprint::covers(uintptr_t address, uint64_t bytes) const {
  const uint64_t first = address - begin_;
  if (first >= span_) return false;
  for (uint64_t offset = first; offset < first + bytes;) {
    const uint64_t left = run_left(offset, dimensions_.size());
    if (left == 0) return false;
    offset += left;
  }
  return true;
}

GlobalMemory::GlobalMemory(std::span<const Extent> extents) {
  for (const Extent& extent : extents) {
    if (extent.data) footprints_.emplace_back(extent);
  }
}

void GlobalMemory::check(int lane, uintptr_t address, uint32_t bytes, uint32_t alignment,
                         bool is_store) const {
  if ((address & (alignment - 1)) != 0) {
    throw Fault{lane, "misaligned " + describe(address, bytes, is_store)};
  }
  bool is_read_only = false;
  for (const Footprint& footprint : footprints_) {
    if (!footprint.covers(address, bytes)) continue;
    if (!is_store || footprint.extent().writable) return;
    is_read_only = true;
  }
  throw Fault{lane, (is_read_only ? "write to a read-only array: " : "out-of-bounds ") +
                        describe(address, bytes, is_store)};
}

std::string GlobalMemory::describe(uintptr_t address, uint32_t bytes, bool is_store) const {
  const std::string access = join("global ", is_store ? "store" : "load", " of ", bytes,
                                  " bytes at ", reinterpret_cast<const void*>(address));
  if (footprints_.empty()) return access + ", and the launch lists no extents";

  // Of arrays equally near, a store was meant for a writable one.
  const auto remoteness = [&](const Footprint& footprint) {
    const uintptr_t distance = address < footprint.begin() ? footprint.begin() - address
                               : address < footprint.end() ? 0
                                                           : address - footprint.end();
    return std::pair(distance, is_store && !footprint.extent().writable);
  };
  const Footprint& nearest = *std::ranges::min_element(footprints_, {}, remoteness);
  const char* place = nearest.covers(address, bytes)    ? "in"
                      : address < nearest.begin()       ? "before the start of"
                      : address + bytes > nearest.end() ? "past the end of"
                                                        : "in the padding of";
  const uintptr_t origin = reinterpret_cast<uintptr_t>(nearest.extent().data);
  return join(access, ", ", place, " '", nearest.extent().name, "', ",
              static_cast<intptr_t>(address - origin), " bytes from its first element");
}

}  // namespace ckt::sim
