// Arguments that may be lists, or host arrays of a type that we convert, wherever the tensors are.
#pragma once

#include "call.hpp"

namespace ckt::python {

// What is converted becomes int64 if the array accepts that, or else int32.
void read_integers(Call& call, Array& array, const char* argument, nb::handle object);
// What is converted becomes fp32.
void read_reals(Call& call, Array& array, const char* argument, nb::handle object);

}  // namespace ckt::python
