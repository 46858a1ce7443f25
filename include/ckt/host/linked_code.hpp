// Code that a program carries for kernels that the library lacks. `provide_code` looks here first.
#pragma once

#include <optional>

#include "ckt/host/kernel.hpp"

namespace ckt {

// It is copied, as the library that holds it may be unloaded.
void add_linked_code(std::string_view kernel, CodeKind kind, std::string_view code);
bool has_linked_code(std::string_view kernel, CodeKind kind);

// The path of a file in memory that holds it.
std::optional<std::string> linked_code_path(std::string_view kernel, CodeKind kind);

}  // namespace ckt
