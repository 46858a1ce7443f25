#include "lds.hpp"

#include <algorithm>
#include <cstring>

#include "ckt/host/errors.hpp"

namespace ckt::sim {

CheckedLds::CheckedLds(Family family, int waves, uint32_t bytes, SimulatorCounts& counts)
    : counts_(counts),
      data_(bytes),
      last_writes_(bytes / kGranuleBytes),
      first_reads_(bytes / kGranuleBytes),
      in_flight_(waves) {
  for (const uint32_t width : {4, 8, 16}) {
    for (const bool is_store : {false, true}) bank_rules_.emplace_back(family, width, is_store);
  }
}

void CheckedLds::start_workgroup() {
  std::fill(data_.begin(), data_.end(), static_cast<char>(kPoisonByte));
  std::fill(last_writes_.begin(), last_writes_.end(), 0);
  std::fill(first_reads_.begin(), first_reads_.end(), 0);
  for (auto& loads : in_flight_) loads.clear();
  now_ = 0;
  pass_barrier();  // So that a stamp of zero lies in the past.
}

template <uint32_t kBytes, bool kIsStore>
inline void CheckedLds::check(int lane, uint64_t offset) const {
  if (offset % kBytes != 0 || offset + kBytes > data_.size())
    report(lane, offset, kBytes, kIsStore);
  const Stamp* writes = &last_writes_[offset / kGranuleBytes];
  const Stamp* reads = &first_reads_[offset / kGranuleBytes];
  uint32_t hazards = 0;  // Gathered without branches, so that the loop vectorises.
  for (uint32_t granule = 0; granule < kBytes / kGranuleBytes; ++granule) {
    hazards |= (writes[granule] & kInFlight) | is_rival(writes[granule]);
    if constexpr (kIsStore) hazards |= is_rival(reads[granule]);
  }
  if (hazards) report(lane, offset, kBytes, kIsStore);
}

void CheckedLds::report(int lane, uint64_t offset, uint32_t bytes, bool is_store) const {
  const std::string access =
      join("LDS ", is_store ? "store" : "load", " of ", bytes, " bytes at offset ", offset);
  if (offset + bytes > data_.size()) {
    throw Fault{lane, join("out-of-bounds ", access, ", in ", data_.size(), " bytes of LDS")};
  }
  if (offset % bytes != 0) throw Fault{lane, "misaligned " + access};
  for (uint64_t granule = offset / kGranuleBytes;; ++granule) {
    const Stamp write = last_writes_[granule];
    if (write & kInFlight) {
      throw Fault{lane, join("short wait: ", access, ", where an asynchronous load of wave ",
                             write & kWaveMask, " may not have landed")};
    }
    if (is_rival(write)) {
      throw Fault{lane, join("LDS race (", is_store ? "write" : "read", " after write): ", access,
                             ", which wave ", write & kWaveMask, " wrote with no barrier between")};
    }
    if (const Stamp read = first_reads_[granule]; is_store && is_rival(read)) {
      throw Fault{lane, join("LDS race (write after read): ", access, ", which wave ",
                             read & kWaveMask, " read with no barrier between")};
    }
  }
}

template <uint32_t kBytes, bool kIsStore>
void CheckedLds::access(WaveRequests requests) {
  constexpr uint32_t kGranules = kBytes / kGranuleBytes;
  const Stamp now = now_;
  for (int lane = -1; const Request& request : requests) {
    ++lane;
    if (!request.value) continue;
    const uint32_t offset = request.offset;
    check<kBytes, kIsStore>(lane, offset);
    counts_.lds_bytes += kBytes;
    if constexpr (kIsStore) {
      std::fill_n(&last_writes_[offset / kGranuleBytes], kGranules, now);
      std::memcpy(&data_[offset], request.value, kBytes);
    } else {
      Stamp* reads = &first_reads_[offset / kGranuleBytes];
      for (uint32_t granule = 0; granule < kGranules; ++granule) {
        reads[granule] = reads[granule] < (now & ~kWaveMask) ? now : reads[granule];
      }
      std::memcpy(request.value, &data_[offset], kBytes);
    }
  }
  const int conflicts = bank_rules_[kBytes / 8 * 2 + kIsStore].extra_cycles(requests);
  counts_.bank_conflicts += conflicts;
  if constexpr (kIsStore) counts_.store_bank_conflicts += conflicts;
}

void CheckedLds::access(WaveRequests requests) {
  const bool is_store = requests[0].call == Call::lds_store;
  switch (requests[0].variant) {
    case 4:
      return is_store ? access<4, true>(requests) : access<4, false>(requests);
    case 8:
      return is_store ? access<8, true>(requests) : access<8, false>(requests);
    default:
      return is_store ? access<16, true>(requests) : access<16, false>(requests);
  }
}

// The data may land at any time from now until the wait, so it counts as a store at both ends.
void CheckedLds::store_async(WaveRequests requests) {
  AsyncLoad& load = in_flight_[now_ & kWaveMask].emplace_back();
  load.offset = requests[0].offset;
  for (int lane = 0; const Request& request : requests) {
    if (request.offset != load.offset) {
      throw Fault{lane, join("the LDS offset of an asynchronous load differs between lanes: ",
                             request.offset, " here and ", load.offset, " in lane 0")};
    }
    check<kVectorBytes, true>(lane, uint64_t{load.offset} + lane * kVectorBytes);
    std::memcpy(&load.data[lane++ * kVectorBytes], request.value, kVectorBytes);
  }
  std::fill_n(&last_writes_[load.offset / kGranuleBytes], kAsyncBytes / kGranuleBytes,
              kInFlight | (now_ & kWaveMask));
  counts_.lds_bytes += kAsyncBytes;
}

void CheckedLds::wait(uint32_t pending) {
  for (auto& loads = in_flight_[now_ & kWaveMask]; loads.size() > pending; loads.pop_front()) {
    const AsyncLoad& load = loads.front();
    std::memcpy(&data_[load.offset], load.data.data(), kAsyncBytes);
    std::fill_n(&last_writes_[load.offset / kGranuleBytes], kAsyncBytes / kGranuleBytes, now_);
  }
}

}  // namespace ckt::sim
