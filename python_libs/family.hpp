// What every family's module offers.
#pragma once

#include <nanobind/nanobind.h>

#include "ckt/host/kernel_table.hpp"

namespace ckt::python {

inline void define_family(nanobind::module_& module, KernelTable& table) {
  // It defines the Kernel type and the exceptions.
  nanobind::module_::import_("ck_tile_py._runtime");
  module.def("kernels", [&table](const char* arch) {
    nanobind::list kernels;
    for (const Kernel& kernel : table.kernels(target(arch))) {
      kernels.append(nanobind::cast(&kernel, nanobind::rv_policy::reference));
    }
    return kernels;
  });
}

}  // namespace ckt::python
