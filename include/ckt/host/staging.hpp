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
  // Both: the array goes there, and comes back as a result.
  void upload_for_update(StridedArray& array);

  // Runs `operation`, waits for it, and writes the results' elements, and no others, to the host.
  void run(const std::function<void()>& operation);

  // The GPU's time for this thread's latest run, without the copies.
  static double latest_seconds();

 private:
  struct Result {
    StridedArray host;
    StridedArray device;
  };

  void move_to_device(StridedArray& array);
  void download(const Result& result);

  Gpu& gpu_;
  Stream stream_;
  std::list<Workspace> memory_;
  std::list<Result> results_;
};

}  // namespace ckt
