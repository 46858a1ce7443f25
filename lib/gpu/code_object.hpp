// Fetches the bytes that a runtime loads as a module.
#pragma once

#include <string>

#include "ckt/host/kernel.hpp"

namespace ckt::driver {

// An aligned copy of the kernel's code, compiled if need be. May run Python: hold no lock.
std::string read_code_object(const Kernel& kernel);

}  // namespace ckt::driver
