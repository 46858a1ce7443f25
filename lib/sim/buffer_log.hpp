// Checks that the lanes of a wave load from the same Buffers.
#pragma once

#include <algorithm>
#include <vector>

#include "ckt/host/errors.hpp"
#include "request.hpp"

namespace ckt::sim {

struct Buffer {
  const void* base;
  uint32_t bytes;
  bool operator==(const Buffer&) const = default;
};

// The loads between two wave-wide calls. Any subset of lanes may load, so lanes are compared only
// where they made the same number of loads, and hence presumably the same ones.
class BufferLog {
 public:
  void clear() {
    models_.clear();
    buffers_.clear();
    lane_start_ = 0;
  }

  void add(Buffer buffer) { buffers_.push_back(buffer); }
  bool lane_has_loaded() const { return buffers_.size() > lane_start_; }

  // Throws Fault.
  void finish_lane(int lane) {
    const size_t count = buffers_.size() - lane_start_;
    const auto model = std::ranges::find(models_, count, &Model::count);
    if (model == models_.end()) {
      models_.push_back({lane, lane_start_, count});
      lane_start_ += count;
      return;
    }
    for (size_t index = 0; index < count; ++index) {
      const Buffer mine = buffers_[lane_start_ + index], theirs = buffers_[model->start + index];
      if (mine == theirs) continue;
      throw Fault{lane, join("a Buffer differs between lanes: ", mine.bytes, " bytes at ",
                             mine.base, " here, and ", theirs.bytes, " bytes at ", theirs.base,
                             " in lane ", model->lane)};
    }
    buffers_.resize(lane_start_);
  }

 private:
  // The first lane to make `count` loads.
  struct Model {
    int lane;
    size_t start;
    size_t count;
  };

  std::vector<Model> models_;
  std::vector<Buffer> buffers_;  // The models', then the running lane's.
  size_t lane_start_ = 0;
};

}  // namespace ckt::sim
