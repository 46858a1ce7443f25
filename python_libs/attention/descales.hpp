// The factors by which fp8 q, k and v stand for wider numbers.
#pragma once

#include "inputs.hpp"
#include "tensor.hpp"

namespace ckt::python {

class Descales {
 public:
  void read(Inputs& inputs, nb::handle object, const Tensor& q, const Tensor& k, const Tensor& v);
  void point_at(AttentionParams& problem) const;

 private:
  struct Factor {
    void read(Inputs& inputs, const char* argument, nb::handle object, const Tensor& tensor);
    void set_value(const char* argument, float number);

    Array array{{DType::fp32}};
    Descale descale;
    // Of `array`, if kernels read it.
    std::optional<Axes> axes;
  };

  void read_one_array(Inputs& inputs, nb::handle object);

  Factor factors_[3];
  // The first factor's array has all three, on the device.
  bool share_an_array_ = false;
};

}  // namespace ckt::python
