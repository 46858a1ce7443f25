// Device resources that end with their scope.
#pragma once

#include "ckt/host/device.hpp"

namespace ckt {

// Device memory that is returned, in stream order, at the end of its scope.
class Workspace {
 public:
  Workspace(Device& device, size_t bytes, Stream stream)
      : device_(device), stream_(stream), data_(device.allocate(bytes, stream)) {}
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() { device_.release(data_, stream_); }

  void* data() const { return data_; }

 private:
  Device& device_;
  Stream stream_;
  void* data_;
};

class ScopedEvent {
 public:
  explicit ScopedEvent(Gpu& gpu) : gpu_(gpu), event_(gpu.create_event()) {}
  ScopedEvent(const ScopedEvent&) = delete;
  ScopedEvent& operator=(const ScopedEvent&) = delete;
  ~ScopedEvent() { gpu_.destroy_event(event_); }

  operator Event() const { return event_; }

 private:
  Gpu& gpu_;
  Event event_;
};

}  // namespace ckt
