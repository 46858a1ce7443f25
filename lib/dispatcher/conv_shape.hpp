// A convolution's geometry, from its tensors' shapes.
#pragma once

#include "ckt/dispatcher/operations.hpp"

namespace ckt::dispatcher::detail {

// The same elements as (entry, *spatial, channel).
Tensor channels_last(const Tensor& tensor, ConvLayout layout);

// Checks x, w and the options, and gives all the sizes.
ConvParams conv_geometry(const Conv& conv);

}  // namespace ckt::dispatcher::detail
