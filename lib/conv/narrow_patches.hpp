// Stems whose windows do not overlap, such as a vision transformer's, need no kernel of their own.
#pragma once

#include "request.hpp"

namespace ckt::conv_detail {

// If it is such a stem, the same sums with the taps of the last axis counted as channels, which an
// implicit GEMM then need not pad. No element moves.
ConvParams with_taps_as_channels(const ConvParams& problem);

}  // namespace ckt::conv_detail
