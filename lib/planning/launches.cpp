#include "ckt/host/launches.hpp"

#include <cstring>

namespace ckt {

void* Launches::allocate(size_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = workspaces_.emplace_back(device_, bytes, stream_).data();
  note(extent_of("workspace", memory, bytes, true));
  return memory;
}

void* Launches::allocate_zeros(size_t bytes) {
  bytes = round_up(bytes, kVectorBytes);
  void* memory = allocate(bytes);
  if (memory) Copier(device_, stream_).clear(memory, bytes);
  return memory;
}

Lines Launches::copy_of(const Lines& source, DType dtype) {
  Lines copy = copy_layout(source, dtype, false);
  copy.data = allocate(bytes_of_copy(copy));
  Copier(device_, stream_).copy_lines(source, copy);
  return copy;
}

void Launches::add_bytes(const Kernel& kernel, uint32_t blocks, const void* params, size_t bytes,
                         bool starts_early) {
  if (blocks == 0) return;
  device_.prepare(kernel);
  if (held_.empty()) {
    held_.reserve(4);
    arguments_.reserve(4096 / sizeof(Chunk));
  }
  const size_t first = arguments_.size();
  arguments_.resize(first + ceil_div(bytes, sizeof(Chunk)));
  std::memcpy(&arguments_[first], params, bytes);
  held_.push_back({&kernel, blocks, first, bytes, starts_early});
}

void Launches::run() {
  for (const Held& held : held_) {
    device_.launch(*held.kernel, {.blocks = held.blocks,
                                  .params = &arguments_[held.first_chunk],
                                  .params_bytes = held.bytes,
                                  .stream = stream_,
                                  .extents = extents_,
                                  .starts_early = held.starts_early});
  }
}

}  // namespace ckt
