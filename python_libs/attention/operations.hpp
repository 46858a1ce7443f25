// Each defines an operation, and for tests its `_unchecked` twin, which takes the values of host
// arrays as they come, as the operation takes those on a GPU.
#pragma once

#include <nanobind/nanobind.h>

namespace ckt::python {

void define_attention(nanobind::module_& module);
void define_attention_backward(nanobind::module_& module);
void define_attention_kvcache(nanobind::module_& module);

inline constexpr const char* kUncheckedDoc =
    "For tests: only kernels read the values of host arrays, as if those were on a GPU.";

}  // namespace ckt::python
