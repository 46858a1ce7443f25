// The names of activations, as problems' keys have them.
#pragma once

#include <string_view>

#include "ckt/core/gemm_params.hpp"

namespace ckt {

// Empty for none.
const char* name_of(Activation activation);
// Throws std::invalid_argument.
Activation activation_named(std::string_view name);

}  // namespace ckt
