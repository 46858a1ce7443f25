// One call's workspace and launches on a GPU. Launches are held back until all are known, so that a
// call which fails to compile, allocate or describe something has written nothing.
#pragma once

#include <list>
#include <vector>

#include "ckt/host/copies.hpp"
#include "ckt/host/grids.hpp"
#include "ckt/host/scoped.hpp"

namespace ckt {

// Whole vectors of workspace.
struct Region {
  void* data = nullptr;
  size_t bytes = 0;
};

class Launches {
 public:
  // `table` is the family's.
  Launches(Device& device, Stream stream, KernelTable& table)
      : device_(device), stream_(stream), table_(table) {}

  Device& device() const { return device_; }
  // The family's built-in kernel for a helper op.
  const Kernel& helper(const char* op, DType dtype = DType::fp32) const {
    return helper_kernel(table_, device_, op, dtype);
  }

  // It lasts for the call, and every kernel may read and write it. Null for no bytes.
  void* allocate(size_t bytes);
  // The same, cleared by a launch of its own before any that is added.
  void* allocate_zeros(size_t bytes);
  // A padded copy in workspace, made before any launch that is added.
  Lines copy_of(const Lines& source) { return copy_of(source, source.dtype); }
  Lines copy_of(const Lines& source, DType dtype);

  // Lets every kernel touch these elements. Only the simulator checks.
  bool is_checked() const { return device_.info().backend == Backend::simulator; }
  void note(const Extent& extent) {
    if (is_checked()) extents_.push_back(extent);
  }

  // Prepares the kernel, and keeps a copy of `params`. See Launch for `starts_early`.
  template <class Params>
  void add(const Kernel& kernel, uint32_t blocks, const Params& params, bool starts_early = false) {
    static_assert(alignof(Params) <= alignof(Chunk));
    add_bytes(kernel, blocks, &params, sizeof(params), starts_early);
  }

  // As many launches as `blocks` needs, each with its first block in the member `first`.
  template <class Params, class Index>
  void add_grids(const Kernel& kernel, int64_t blocks, Params params, Index Params::* first,
                 bool starts_early = false) {
    for_each_grid(blocks, [&](int64_t first_block, uint32_t count) {
      params.*first = static_cast<Index>(first_block);
      add(kernel, count, params, starts_early);
    });
  }

  bool is_empty() const { return held_.empty(); }

  // Launches what was added, in order.
  void run();

 private:
  struct alignas(128) Chunk {
    char bytes[128];
  };
  struct Held {
    const Kernel* kernel;
    uint32_t blocks;
    size_t first_chunk;
    size_t bytes;
    bool starts_early;
  };

  void add_bytes(const Kernel& kernel, uint32_t blocks, const void* params, size_t bytes,
                 bool starts_early);

  Device& device_;
  Stream stream_;
  KernelTable& table_;
  std::list<Workspace> workspaces_;
  std::vector<Extent> extents_;
  std::vector<Held> held_;
  std::vector<Chunk> arguments_;
};

}  // namespace ckt
