#include "ckt/host/uploads.hpp"

#include <cstring>
#include <vector>

#include "ckt/host/copies.hpp"

namespace ckt {

const void* Uploads::add(const void* data, size_t bytes) {
  if (device_.info().backend == Backend::cpu) return data;
  std::vector<char> vectors(round_up<size_t>(bytes, kVectorBytes));
  std::memcpy(vectors.data(), data, bytes);
  void* memory = memory_.emplace_back(device_, vectors.size(), stream_).data();
  Copier(device_, stream_).upload(memory, vectors.data(), vectors.size());
  return memory;
}

}  // namespace ckt
