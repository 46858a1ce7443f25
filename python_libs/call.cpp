#include "call.hpp"

#include <algorithm>

#include "arguments.hpp"
#include "ckt/host/errors.hpp"
#include "ckt/host/target.hpp"

namespace ckt::python {
namespace {

std::string whereabouts(const Array& array) {
  if (array.memory == Backend::cpu) return "the host";
  return join(array.memory == Backend::hip ? "AMD" : "NVIDIA", " GPU ", array.ordinal);
}

bool is_gpu(const Device& device) {
  return device.info().backend == Backend::hip || device.info().backend == Backend::cuda;
}

// A NumPy array over the same addresses, for NumPy to reason about and never to read.
nb::object address_view(const Array& array) {
  if (array.library == Library::numpy) return array.source;
  nb::list shape, strides;
  for (int d = 0; d < array.rank; ++d) {
    shape.append(array.sizes[d]);
    strides.append(array.strides[d]);
  }
  return interop("address_view")(reinterpret_cast<uintptr_t>(array.data), size_of(array.dtype),
                                 shape, strides);
}

bool overlap(const Array& one, const Array& other) {
  if (one.is_empty() || other.is_empty()) return false;
  const auto first = one.bounds();
  const auto second = other.bounds();
  const bool apart = first.end <= second.begin || second.end <= first.begin;
  if (apart && !one.is_copy && !other.is_copy) return false;
  // Two slices of one array may interleave and yet share nothing.
  return interop("share_memory")(address_view(one), address_view(other)).is(Py_True);
}

bool same_view(const Array& one, const Array& other) {
  return one.source.is(other.source) ||
         (one.data == other.data && one.dtype == other.dtype &&
          std::ranges::equal(one.shape(), other.shape()) &&
          std::equal(one.strides, one.strides + one.rank, other.strides));
}

}  // namespace

Call::Call(Array& first, const char* argument, nb::handle object, nb::handle device,
           nb::handle stream)
    : first_(first) {
  const std::optional<Stream> chosen = read_stream(stream);
  first.read(argument, object, chosen);
  if (first.library == Library::torch) refuse_tracing();
  note_lender(first);
  const Stream current = first.current_stream();
  stream_ = chosen.value_or(current);
  stream_is_current_ = stream_ == current;

  if (first.memory == Backend::cpu) {
    device_ = device.is_none() ? &cpu_device() : &read_device(device);
  } else {
    device_ = &gpu(first.memory, first.ordinal);
    if (!device.is_none() && !device.equal(nb::str("gpu")) && &read_device(device) != device_) {
      throw std::invalid_argument(join("device is ", nb::repr(device).c_str(), ", but ", argument,
                                       " is on ", whereabouts(first), ", where the call must run"));
    }
  }
  if (chosen && !is_gpu(*device_)) {
    throw std::invalid_argument(
        join("stream is given, but the ", device_->info().name, " has none"));
  }
}

void Call::read(Array& array, const char* argument, nb::handle object) {
  array.read(argument, object, stream_);
  note_lender(array);
  if (array.memory != first_.memory || array.ordinal != first_.ordinal) {
    throw std::invalid_argument(join(argument, " is on ", whereabouts(array), ", but ", first_.name,
                                     " is on ", whereabouts(first_),
                                     "; they must be in one place"));
  }
}

void Call::prepare_result(Array& result, nb::handle out, std::span<const int64_t> shape,
                          DType dtype, std::initializer_list<const Array*> inputs,
                          const Array* in_place) {
  if (out.is_none()) return result.allocate_like(first_, shape, dtype, stream_, stream_is_current_);

  read(result, "out", out);
  if (!std::ranges::equal(result.shape(), shape)) {
    throw std::invalid_argument(join("out has shape ", describe_shape(result.shape()),
                                     ", but the result has shape ", describe_shape(shape)));
  }
  if (result.dtype != dtype) {
    throw TypeError(
        join("out has type ", name_of(result.dtype), ", but the result has type ", name_of(dtype)));
  }
  if (!result.writable ||
      (result.library == Library::other && interop("is_immutable")(out).is(Py_True))) {
    throw std::invalid_argument("out is read-only, but must be writable");
  }
  if (!result.is_empty() && (result.is_copy || !result.has_nested_strides()) &&
      interop("overlaps_itself")(address_view(result)).is(Py_True)) {
    throw std::invalid_argument("out has elements that share memory, but each needs its own");
  }
  for (const Array* input : inputs) {
    if (!input || (input == in_place && same_view(*input, result))) continue;
    if (overlap(*input, result)) {
      throw std::invalid_argument(
          join("out overlaps ", input->name, ", but must share no memory with it"));
    }
  }
  out_is_given_ = true;
}

void Call::note_lender(const Array& array) {
  if (array.library != Library::other || array.memory == Backend::cpu) return;
  lent_.push_back(nb::make_tuple(array.source, array.keeper));
}

void Call::place(std::initializer_list<Array*> inputs, Array& result) {
  if (first_.memory != Backend::cpu || !is_gpu(*device_)) return;
  const WithoutGil unlocked;
  staging_.emplace(static_cast<Gpu&>(*device_), stream_);
  for (Array* input : inputs) {
    if (input) staging_->upload(*input);
  }
  staging_->reserve_result(result);
}

const Kernel* Call::kernel(nb::handle choice, const char* op, DType dtype,
                           const std::string& layout) const {
  if (choice.is_none()) return nullptr;
  const nb::object resolve = nb::module_::import_("ck_tile_py._registry").attr("native_kernel");
  return nb::cast<const Kernel*>(
      resolve(choice, op, target_of(*device_).name.c_str(), name_of(dtype), layout.c_str()));
}

nb::object Call::deliver(const Array& result) const {
  if (!lent_.empty()) {
    nb::list loans;
    for (const nb::object& loan : lent_) loans.append(loan);
    interop("hold_until_done")(loans, reinterpret_cast<uintptr_t>(stream_));
  }
  if (out_is_given_ && result.library == Library::torch) mark_written(result.source);
  if (result.is_copy) result.source[nb::ellipsis()] = result.keeper;
  if (!result.needs_import) return result.source;
  return interop("import_like")(first_.source, result.source, reinterpret_cast<uintptr_t>(stream_));
}

}  // namespace ckt::python
