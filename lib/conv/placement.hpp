// Where an implicit-GEMM kernel finds each tensor: in place, or in a dense copy in workspace.
#pragma once

#include "candidate.hpp"
#include "tensors.hpp"

namespace ckt::conv_detail {

// See map::ConvGeometry.
int32_t tap_pitch_of(const Candidate& kernel, const ConvParams& problem);

struct Placed {
  Tensor given;
  std::optional<Tensor> copy;  // With no address until it is allocated.

  const Tensor& used() const { return copy ? *copy : given; }
};

class Placement {
 public:
  // The problem has products.
  Placement(const Candidate& kernel, const ConvParams& problem);

  // The problem with the tensors that the kernel uses.
  ConvParams placed() const;

  Placed inputs[2];  // In the order x, w, y.
  Placed result;

 private:
  // The given one, but that a stem's patches are channels, and that a copy of x leaves out the
  // positions that a 1x1 filter steps over.
  ConvParams problem_;
};

}  // namespace ckt::conv_detail
