// What a kernel compiled for the simulator and the engine in lib/sim know of each other. The
// kernel's library links nothing of ours, so each reaches the other through a table.
#pragma once

#include "ckt/core/numbers.hpp"

namespace ckt::sim {

// Raise this with any change below, so that a stale library is refused.
inline constexpr uint32_t kEngineVersion = 5;

enum class Family : uint32_t { cdna2, cdna3, cdna4, rdna3, rdna4 };

constexpr int wave_size_of(Family family) { return family >= Family::rdna3 ? 32 : 64; }

// An instruction says only fp8 or bf8. The family decides the encoding.
constexpr DType operand_kind(DType dtype) {
  return dtype == DType::fp8_fnuz ? DType::fp8 : dtype == DType::bf8_fnuz ? DType::bf8 : dtype;
}

// size x size x depth.
struct MatrixInstruction {
  DType a;
  DType b;
  int size;
  int depth;

  // As one word, which is cheap to pass and to compare.
  constexpr uint32_t opcode() const {
    return static_cast<uint32_t>(a) << 24 | static_cast<uint32_t>(b) << 16 | size << 8 | depth;
  }
  static constexpr MatrixInstruction of(uint32_t opcode) {
    const auto byte = [&](int index) { return static_cast<int>(opcode >> 8 * index & 0xff); };
    return {static_cast<DType>(byte(3)), static_cast<DType>(byte(2)), byte(1), byte(0)};
  }

  constexpr bool exists_on(Family family) const {
    const bool byte_floats = is_byte_float(a) && is_byte_float(b);
    if (byte_floats ? family == Family::cdna2 || family == Family::rdna3 : a != b) return false;
    if (family >= Family::rdna3) return size == 16 && depth == 16 && size_of(a) < 4;
    if (size != 16 && size != 32) return false;
    const int lane_bytes = size * depth / wave_size_of(family) * size_of(a);
    if (a == DType::fp32 || (a == DType::int8 && family == Family::cdna2)) return lane_bytes == 4;
    return lane_bytes == 8 || (family == Family::cdna4 && lane_bytes == (byte_floats ? 32 : 16));
  }
};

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
  void (*lds_load_transposed)(uint32_t offset, void* value) noexcept;
  // A lane whose `value` is null stores nothing.
  void (*lds_store)(uint32_t bytes, uint32_t offset, void* value) noexcept;
  void (*lds_store_async)(uint32_t wave_offset, void* value) noexcept;
  void (*wait_for_async_loads)(uint32_t pending) noexcept;
  void (*multiply)(uint32_t opcode, const void* a, const void* b, void* sums) noexcept;
  void (*lane_xor)(uint32_t mask, uint32_t* word) noexcept;
  void (*any_lane)(uint32_t* word) noexcept;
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
