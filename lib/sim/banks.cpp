#include "banks.hpp"

#include <algorithm>
#include <bit>

namespace ckt::sim {
namespace {

constexpr int kBankBytes = 4;
constexpr int kMaxLanes = 64;

// The phase of each four lanes of a half-wave in a 16-byte load. The other half repeats it.
constexpr int kCdna3LoadPhases[8] = {0, 1, 2, 3, 1, 0, 3, 2};
constexpr int kCdna4LoadPhases[8] = {0, 1, 1, 0, 1, 0, 0, 1};

int phase_of(int lane, Family family, uint32_t bytes, bool is_store, int slots) {
  if (bytes == 16 && !is_store) {
    if (family == Family::cdna2 || family == Family::cdna3) {
      return lane / 32 * 4 + kCdna3LoadPhases[lane % 32 / 4];
    }
    if (family == Family::cdna4) return lane / 32 * 2 + kCdna4LoadPhases[lane % 32 / 4];
  }
  return lane / slots;  // As many consecutive lanes as fill the banks once.
}

}  // namespace

BankRule::BankRule(Family family, uint32_t bytes, bool is_store)
    : log2_bytes_(std::countr_zero(bytes)),
      slots_((family == Family::cdna4 && !is_store ? 64 : 32) * kBankBytes / bytes),
      phases_(wave_size_of(family) / slots_) {
  for (int lane = 0; lane < wave_size_of(family); ++lane) {
    phases_[phase_of(lane, family, bytes, is_store, slots_)].push_back(lane);
  }
}

int BankRule::extra_cycles(WaveRequests requests) const {
  int extra = 0;
  for (const std::vector<int>& lanes : phases_) {
    uint32_t offsets[kMaxLanes][kMaxLanes];  // The distinct ones, by slot.
    uint8_t counts[kMaxLanes] = {};
    int cycles = 1;
    for (const int lane : lanes) {
      if (!requests[lane].value) continue;
      const uint32_t offset = requests[lane].offset;
      const uint32_t slot = (offset >> log2_bytes_) & (slots_ - 1);
      int index = 0;
      while (index < counts[slot] && offsets[slot][index] != offset) ++index;
      if (index < counts[slot]) continue;
      offsets[slot][index] = offset;
      cycles = std::max<int>(cycles, ++counts[slot]);
    }
    extra += cycles - 1;
  }
  return extra;
}

}  // namespace ckt::sim
