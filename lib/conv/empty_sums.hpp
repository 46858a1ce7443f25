#pragma once

#include "tensors.hpp"

namespace ckt::conv_detail {

// Adds the launches that write the result of a problem with no products: the activation of the
// bias, or zeros.
void add_empty_sums(Launches& launches, const ConvParams& problem);

}  // namespace ckt::conv_detail
