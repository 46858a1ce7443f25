// Reads the arguments that are not arrays. Errors name the argument.
#pragma once

#include "array.hpp"
#include "ckt/core/gemm_params.hpp"

namespace ckt::python {

float read_scalar(const char* argument, nb::handle value);
bool read_flag(const char* argument, nb::handle value);
DType read_dtype(const char* argument, nb::handle value);
void read_activation(nb::handle value, Epilogue& epilogue);
std::optional<Stream> read_stream(nb::handle value);
// "cpu", "gpu", "gpu:1" or "sim:gfx942".
Device& read_device(nb::handle value);

}  // namespace ckt::python
