// What lanes ask of the engine, and how a check refuses.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace ckt::sim {

inline constexpr int kMaxThreads = 1024;

// A NaN in fp32, fp16 and bf16 alike.
inline constexpr int kPoisonByte = 0xff;

enum class Call : uint32_t {
  exit,
  barrier,
  lds_load,
  lds_load_transposed,
  lds_store,
  lds_store_async,
  wait,
  multiply,
  lane_xor,
  any_lane
};

// One lane's share of a wave-wide call. The pointers lead into that lane's stack.
struct Request {
  Call call = Call::exit;
  uint32_t variant = 0;  // The width, count, opcode or mask: the same in all lanes.
  uint32_t offset = 0;
  void* value = nullptr;  // Null in a lane that sits a store out.
  const void* a = nullptr;
  const void* b = nullptr;
};

// Indexed by lane.
using WaveRequests = std::span<const Request>;

// Thrown by the checks. The workgroup adds the kernel, itself and the running wave.
struct Fault {
  int lane;
  std::string what;
};

}  // namespace ckt::sim
