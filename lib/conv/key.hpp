#pragma once

#include <array>

#include "request.hpp"

namespace ckt::conv_detail {

// The op; the shapes of x and w, in the layout's order; the type; and what is not the default:
//
//   conv 8x64x56x56,128x16x3x3 fp16 stride=2x2 padding=1x0:1 dilation=2x2 groups=4 layout=nchw
//       bias=1 activation=relu allow_tf32=1 schedule=split_k:4
//
// Lists have an entry for each axis. An axis's padding is `left:right` where no even one will do.
std::string key_of(const Request& request);

// All that any back end's refusals and estimates read. `owner` stands for the policy and machine.
using Signature = std::array<uint64_t, 37>;

Signature signature_of(uint64_t owner, const Request& request);

}  // namespace ckt::conv_detail
