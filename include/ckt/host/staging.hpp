// Carries host arrays to a GPU and back.
#pragma once

#include <functional>
#include <list>

#include "ckt/host/scoped.hpp"
#include "ckt/host/strided_array.hpp"

namespace ckt {

class Staging {
 public:
  Staging(Gpu& gpu, Stream stream) : gpu_(gpu), stream_(stream) {}

  // Each repoints `array` at dense device memory with the same order of dimensions.
  void upload(StridedArray& array);
  void reserve_result(StridedArray& array);

  // Runs `operation`, waits for it, and writes the result's elements, and no others, to the host.
  void run(const std::function<void()>& operation);

  // The GPU's time for this thread's latest run, without the copies.
  static double latest_seconds();

 private:
  size_t move_to_device(StridedArray& array);
  void download();

  Gpu& gpu_;
  Stream stream_;
  std::list<Workspace> memory_;
  StridedArray host_result_;
  StridedArray device_result_;
  size_t result_bytes_ = 0;
};

}  // namespace ckt
