// Elements of any type as doubles, and a tensor's elements on the host.
#pragma once

#include "ckt/dispatcher/tensor.hpp"

namespace ckt::dispatcher::detail {

double load_element(DType dtype, const void* element);
// To nearest. Integers and 8-bit floats saturate.
void store_element(DType dtype, double value, void* element);
double rounded_to(DType dtype, double value);

// A copy of a tensor, seen as having four dimensions, of which those of size one broadcast.
class Values {
 public:
  explicit Values(const Tensor& tensor);

  explicit operator bool() const { return is_present_; }
  int64_t size(int dimension) const { return sizes_[dimension]; }
  int64_t index(int64_t i, int64_t j, int64_t k, int64_t l) const {
    return i * strides_[0] + j * strides_[1] + k * strides_[2] + l * strides_[3];
  }
  double operator()(int64_t i, int64_t j, int64_t k, int64_t l) const {
    return all[index(i, j, k, l)];
  }
  const double* row(int64_t i, int64_t j, int64_t k) const {
    return all.data() + index(i, j, k, 0);
  }

  std::vector<double> all;

 private:
  bool is_present_;
  int64_t sizes_[4];
  int64_t strides_[4];
};

}  // namespace ckt::dispatcher::detail
