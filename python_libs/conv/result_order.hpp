// How a convolution's new result lies in memory.
#pragma once

#include "geometry.hpp"

namespace ckt::python {

// A pattern for Call::allocate: the first input's order. Where lengths of one or strides of zero
// leave that open, the channels go before or after all the spatial axes, as the inputs suggest.
StridedArray order_of_result(const ConvLayout& layout, const StridedArray& first,
                             const StridedArray& second);

}  // namespace ckt::python
