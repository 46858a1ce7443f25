// The element-wise family: out = x + y.
#pragma once

#include "ckt/host/kernel_table.hpp"
#include "ckt/host/strided_array.hpp"

namespace ckt {

KernelTable& elementwise_table();

// The three arrays have one shape and one type. `kernel` may be null.
void add(Device& device, const StridedArray& x, const StridedArray& y, const StridedArray& out,
         Stream stream, const Kernel* kernel = nullptr);

}  // namespace ckt
