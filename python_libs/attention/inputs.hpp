// The arrays that a call reads.
#pragma once

#include "call.hpp"

namespace ckt::python {

class Inputs {
 public:
  // For tests, `reads_host_values` is false: host arrays then count as the device's, whose values
  // only kernels see.
  Inputs(Call& call, bool reads_host_values) : call_(call), reads_host_values_(reads_host_values) {}

  Call& call() const { return call_; }

  // Whether the call is to read the values of this array, which may be a list's.
  bool is_known(const Array& array) const {
    return array.memory == Backend::cpu && (reads_host_values_ || !call_.has_host_arrays());
  }

  // An array that kernels read where it is, or where `place` puts it.
  void read(Array& array, const char* argument, nb::handle object) {
    call_.read(array, argument, object);
    add(array);
  }
  void add(Array& array) {
    arrays_[count_] = &array;
    std::swap(arrays_[count_++], arrays_[to_place_++]);
  }
  // One that reaches kernels in some other way.
  void add_unplaced(Array& array) { arrays_[count_++] = &array; }

  std::span<Array* const> all() const { return {arrays_, count_}; }
  void place() const { call_.place(all().first(to_place_), nullptr); }

 private:
  // An array for each argument, and two more for `descale`.
  static constexpr size_t kMost = 24;

  Call& call_;
  bool reads_host_values_;
  Array* arrays_[kMost];
  size_t count_ = 0;
  size_t to_place_ = 0;
};

}  // namespace ckt::python
