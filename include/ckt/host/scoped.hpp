// Device resources that end with their scope.
#pragma once

#include "ckt/host/device.hpp"

namespace ckt {

// Device memory that is returned, in stream order, at the end of its scope.
class Workspace {
 public:
  Workspace(Device& device, size_t bytes, Stream stream);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() { device_.release(data_, stream_); }

  void* data() const { return data_; }
  // The running total of what this thread has asked for.
  static uint64_t requested_bytes();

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
