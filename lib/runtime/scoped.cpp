#include "ckt/host/scoped.hpp"

namespace ckt {
namespace {

thread_local uint64_t requested = 0;

}  // namespace

Workspace::Workspace(Device& device, size_t bytes, Stream stream)
    : device_(device), stream_(stream), data_(device.allocate(bytes, stream)) {
  requested += bytes;
}

uint64_t Workspace::requested_bytes() { return requested; }

}  // namespace ckt
