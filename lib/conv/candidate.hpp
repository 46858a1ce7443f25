// A convolution kernel's row in the form that selection and planning read.
#pragma once

#include "ckt/host/tiling.hpp"
#include "request.hpp"

namespace ckt::conv_detail {

using tiled::Style;

// `vector` and `tma` kernels are implicit GEMMs, and `direct` ones are narrow.
struct Candidate : tiled::Tiling {
  explicit Candidate(const Kernel& kernel);

  // CPU kernels
  std::string_view isa;
  bool isa_is_present = true;
  bool is_direct_on_cpu = false;
};

}  // namespace ckt::conv_detail
