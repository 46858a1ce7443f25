#include "small_arrays.hpp"

#include "arguments.hpp"
#include "ckt/host/errors.hpp"

namespace ckt::python {
namespace {

// `convert` gives a NumPy array, or None if it cannot.
template <class Convert>
void read_or_convert(Call& call, Array& array, const char* argument, nb::handle object,
                     Convert convert) {
  if (is_list(object)) return call.read_anywhere(array, argument, convert());
  try {
    call.read_anywhere(array, argument, object);
  } catch (const TypeError&) {
    const nb::object converted = convert();
    if (converted.is_none()) throw;
    array = Array(array.accepted);
    call.read_anywhere(array, argument, converted);
  }
  if (array.memory != Backend::cpu) call.require_same_place(array);
}

}  // namespace

void read_integers(Call& call, Array& array, const char* argument, nb::handle object) {
  const char* type = array.accepted.has(DType::int64) ? "int64" : "int32";
  read_or_convert(call, array, argument, object,
                  [&] { return interop("host_integers")(argument, object, type); });
}

void read_reals(Call& call, Array& array, const char* argument, nb::handle object) {
  read_or_convert(call, array, argument, object,
                  [&] { return interop("host_reals")(argument, object); });
}

}  // namespace ckt::python
