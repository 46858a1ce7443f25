#include "ckt/host/staging.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "ckt/host/launch_observer.hpp"

namespace ckt {
namespace {

thread_local double seconds_of_latest_run = 0;

// The dimensions that move, widest stride first.
std::vector<int> memory_order(const StridedArray& array) {
  std::vector<int> order;
  for (int d = 0; d < array.rank; ++d) {
    if (array.sizes[d] > 1 && array.strides[d] != 0) order.push_back(d);
  }
  std::ranges::stable_sort(order, std::greater(),
                           [&](int d) { return std::abs(array.strides[d]); });
  return order;
}

bool have_same_layout(const StridedArray& one, const StridedArray& other) {
  return std::ranges::all_of(memory_order(one),
                             [&](int d) { return one.strides[d] == other.strides[d]; });
}

void copy_elements(const StridedArray& to, char* target, const StridedArray& from,
                   const char* source, std::span<const int> order) {
  const int bytes = size_of(to.dtype);
  if (order.empty()) {
    std::memcpy(target, source, bytes);
    return;
  }
  const int d = order.front();
  if (order.size() == 1 && to.strides[d] == 1 && from.strides[d] == 1) {
    std::memcpy(target, source, to.sizes[d] * bytes);
    return;
  }
  for (int64_t i = 0; i < to.sizes[d]; ++i) {
    copy_elements(to, target + i * to.strides[d] * bytes, from,
                  source + i * from.strides[d] * bytes, order.subspan(1));
  }
}

// Of an array that has been moved.
size_t bytes_of(const StridedArray& dense) {
  if (dense.is_empty()) return 0;
  const StridedArray::Bounds bounds = dense.bounds();
  return bounds.end - bounds.begin;
}

}  // namespace

void Staging::move_to_device(StridedArray& array) {
  const std::vector<int> order = memory_order(array);
  int64_t elements = 1;
  for (auto d = order.rbegin(); d != order.rend(); ++d) {
    array.strides[*d] = elements;
    elements *= array.sizes[*d];
  }
  array.data = memory_.emplace_back(gpu_, bytes_of(array), stream_).data();
}

void Staging::upload(StridedArray& array) {
  const StridedArray host = array;
  move_to_device(array);
  const size_t bytes = bytes_of(array);
  if (bytes == 0) return;
  std::vector<char> dense;
  if (!have_same_layout(host, array)) {
    dense.resize(bytes);
    copy_elements(array, dense.data(), host, static_cast<const char*>(host.data),
                  memory_order(host));
  }
  gpu_.copy_to_device(array.data, dense.empty() ? host.data : dense.data(), bytes, stream_);
  // The source must outlive the copy, whatever fails later.
  gpu_.synchronize(stream_);
}

void Staging::reserve_result(StridedArray& array) {
  const StridedArray host = array;
  move_to_device(array);
  if (!array.is_empty()) results_.push_back({host, array});
}

void Staging::upload_for_update(StridedArray& array) {
  const StridedArray host = array;
  upload(array);
  if (!array.is_empty()) results_.push_back({host, array});
}

void Staging::run(const std::function<void()>& operation) {
  const ScopedEvent start(gpu_), stop(gpu_);
  LaunchObserver* const observer = launch_observer();
  if (observer) observer->before_staged_call(gpu_, stream_);
  try {
    gpu_.record(start, stream_);
    operation();
    gpu_.record(stop, stream_);
    for (const Result& result : results_) download(result);
    seconds_of_latest_run = gpu_.elapsed_milliseconds(start, stop) / 1e3;
  } catch (const std::exception&) {
    if (observer) observer->after_staged_call(0);
    throw;
  }
  if (observer) observer->after_staged_call(seconds_of_latest_run);
}

double Staging::latest_seconds() { return seconds_of_latest_run; }

void Staging::download(const Result& result) {
  const size_t bytes = bytes_of(result.device);
  std::vector<char> dense(have_same_layout(result.host, result.device) ? 0 : bytes);
  gpu_.copy_to_host(dense.empty() ? result.host.data : dense.data(), result.device.data, bytes,
                    stream_);
  gpu_.synchronize(stream_);
  if (dense.empty()) return;
  copy_elements(result.host, static_cast<char*>(result.host.data), result.device, dense.data(),
                memory_order(result.host));
}

}  // namespace ckt
