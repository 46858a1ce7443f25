// Reads the arguments that are not arrays. Errors name the argument.
#pragma once

#include "array.hpp"
#include "ckt/core/gemm_params.hpp"
#include "ckt/core/schedule.hpp"

namespace ckt::python {

struct ChosenActivation {
  Activation kind = Activation::none;
  float low = 0;  // For a clamp.
  float high = 0;
};

// Of a str, and valid as long as it is.
std::string_view text_of(nb::handle value);
// A list or a tuple.
bool is_list(nb::handle value);
// None, or a list or tuple that is empty.
bool is_nothing(nb::handle value);
// A Python or NumPy scalar.
bool is_number(nb::handle value);
// A Python or NumPy integer, and no bool.
bool is_integer(nb::handle value);

// "<argument> is <value>, but must be <needed>".
std::string must_be(const char* argument, nb::handle value, const char* needed);

// One that int64 cannot hold gives the nearest that it can.
int64_t read_integer(const char* argument, nb::handle value);
double read_real(const char* argument, nb::handle value);
float read_scalar(const char* argument, nb::handle value);
bool read_flag(const char* argument, nb::handle value);
// `remark` ends the message for a type that is not accepted.
DType read_dtype(const char* argument, nb::handle value, TypeSet accepted, const char* remark = "");
ChosenActivation read_activation(nb::handle value);
Schedule read_schedule(nb::handle value);
std::optional<Stream> read_stream(nb::handle value);
// "cpu", "gpu", "gpu:1" or "sim:gfx942".
Device& read_device(nb::handle value);
std::string name_of(const Device& device);
using ckt::name_of;

}  // namespace ckt::python
