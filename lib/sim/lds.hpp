// A workgroup's LDS: its bytes, its loads in flight, and who touched what since the last barrier.
#pragma once

#include <array>
#include <deque>
#include <vector>

#include "banks.hpp"
#include "ckt/host/simulator.hpp"

namespace ckt::sim {

// Between two barriers, each wave must make all of its accesses before the next wave starts.
// Accesses throw Fault.
class CheckedLds {
 public:
  CheckedLds(Family family, int waves, uint32_t bytes, SimulatorCounts& counts);

  void start_workgroup();
  void start_wave(int wave) { now_ = (now_ & ~kWaveMask) | wave; }
  void pass_barrier() { now_ += kWaveMask + 1; }

  void access(WaveRequests requests);
  void store_async(WaveRequests requests);
  void wait(uint32_t pending);

 private:
  // A stamp holds a wave in its low bits, and above them a count of barriers or kInFlight.
  using Stamp = uint32_t;
  static constexpr Stamp kWaveMask = 31;
  static constexpr Stamp kInFlight = Stamp{1} << 31;
  static constexpr uint32_t kGranuleBytes = 2;
  static constexpr uint32_t kAsyncBytes = 64 * kVectorBytes;

  struct AsyncLoad {
    uint32_t offset;
    std::array<char, kAsyncBytes> data;
  };

  template <uint32_t kBytes, bool kIsStore>
  void access(WaveRequests requests);
  template <uint32_t kBytes, bool kIsStore>
  void check(int lane, uint64_t offset) const;
  [[noreturn]] void report(int lane, uint64_t offset, uint32_t bytes, bool is_store) const;

  // Whether another wave left this stamp since the last barrier.
  bool is_rival(Stamp stamp) const { return (stamp ^ now_) - 1 < kWaveMask; }

  SimulatorCounts& counts_;
  std::vector<BankRule> bank_rules_;
  std::vector<char> data_;
  // By granule. As waves run one after another, the first reader stands for all of them.
  std::vector<Stamp> last_writes_;
  std::vector<Stamp> first_reads_;
  std::vector<std::deque<AsyncLoad>> in_flight_;  // By wave, oldest first.
  Stamp now_ = 0;
};

}  // namespace ckt::sim
