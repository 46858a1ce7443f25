// What a kernel compiled for the simulator and the engine in lib/sim know of each other. The
// kernel's library links nothing of ours, so each reaches the other through a table.
#pragma once

#include "ckt/core/numbers.hpp"

namespace ckt::sim {

// Raise this with any change below, so that a stale library is refused.
inline constexpr uint32_t kEngineVersion = 1;

enum class Family : uint32_t { cdna2, cdna3, cdna4, rdna3, rdna4 };

constexpr int wave_size_of(Family family) { return family >= Family::rdna3 ? 32 : 64; }

// A size x size x depth matrix instruction as one word, which is cheap to pass and to compare.
constexpr uint32_t matrix_opcode(DType dtype, int size, int depth) {
  return static_cast<uint32_t>(static_cast<int>(dtype) << 16 | size << 8 | depth);
}

// Every entry acts for the lane that is running on the calling thread.
struct Engine {
  int (*thread_index)() noexcept;
  uint32_t (*block_index)() noexcept;

  // Any subset of a wave's lanes may call these.
  void (*check_global)(const void* address, uint32_t bytes, uint32_t alignment,
                       bool is_store) noexcept;
  void (*buffer_load)(const void* base, uint32_t bytes, uint32_t offset, void* value) noexcept;

  // These return once every lane of the wave has called.
  void (*barrier)() noexcept;
  void (*lds_load)(uint32_t bytes, uint32_t offset, void* value) noexcept;
  void (*lds_store)(uint32_t bytes, uint32_t offset, void* value) noexcept;
  void (*lds_store_async)(uint32_t wave_offset, void* value) noexcept;
  void (*wait_for_async_loads)(uint32_t pending) noexcept;
  void (*multiply)(uint32_t opcode, const void* a, const void* b, void* sums) noexcept;
};

// What a kernel's library exports under the kernel's name.
struct KernelEntry {
  uint32_t engine_version;
  Family family;
  int threads;
  int lds_bytes;
  size_t params_bytes;
  const Engine** engine;  // The loader stores its table here.
  void (*run_lane)(const void* params);
};

}  // namespace ckt::sim
