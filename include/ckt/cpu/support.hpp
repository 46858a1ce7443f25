// What the CPU kernels need to know of the machine. Compiled once, with plain flags.
#pragma once

#include <cstdint>
#include <string_view>

namespace ckt::cpu {

// Whether the processor and the operating system can run this instruction set's kernels.
// amx_bf16 includes AMX's int8 instructions. Asking about it asks Linux to let the process use
// tiles, which its children inherit.
bool supports(std::string_view isa);

// Whether vdpbf16ps loses to widening and fp32 multiply-adds, as it does on Intel's cores.
bool has_slow_bf16_pairs();

// The most threads that may be asked for.
inline constexpr int kMostThreads = 1024;

// CK_TILE_NUM_THREADS, else OMP_NUM_THREADS, else the cores that affinity and cgroup quota allow.
// Read once in each process. Throws std::invalid_argument if CK_TILE_NUM_THREADS is malformed.
int thread_count();

// One hardware thread's share of its level-2 cache.
int64_t level2_cache_bytes();

// Aligned to a page, and in huge pages if it fills one. Free it with std::free. Throws
// std::bad_alloc.
void* allocate_pages(size_t bytes);

// A thread has two scratch buffers: one for the task it runs, one for a call that it makes.
enum class Scratch { task, call };

// At least `count` floats, aligned to a cache line and valid until this thread next asks for the
// same buffer. Throws std::bad_alloc.
float* scratch(Scratch buffer, int64_t count);

// The thread's scratch buffer if `count` floats are few enough to keep, or else memory of its own.
class Workspace {
 public:
  Workspace(Scratch buffer, int64_t count);
  Workspace(const Workspace&) = delete;
  ~Workspace();

  __attribute__((always_inline)) float* data() const { return data_; }

 private:
  bool is_own_;
  float* data_;
};

}  // namespace ckt::cpu
