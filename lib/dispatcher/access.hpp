// Between the public handles and what they stand for.
#pragma once

#include "ckt/dispatcher.hpp"
#include "ckt/host/device.hpp"

namespace ckt::dispatcher::detail {

struct Access {
  static ckt::Device& native(Device device) { return *device.native_; }
  static const ckt::Kernel& native(Kernel kernel) { return *kernel.native_; }
  static Kernel kernel(const ckt::Kernel& native) { return Kernel(&native); }
  static const Call& call(const Operation& operation) { return *operation.call_; }
  static const std::shared_ptr<RegistryState>& state(const Registry& registry) {
    return registry.state_;
  }
  static Text& lines(KernelSet& set) { return set.lines_; }
};

}  // namespace ckt::dispatcher::detail
