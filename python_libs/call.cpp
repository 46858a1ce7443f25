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

// Whether they are two slices of one array with nested strides, as a cache's keys and values may
// be.
bool are_twin_slices(const StridedArray& one, const StridedArray& other) {
  const auto distance =
      reinterpret_cast<intptr_t>(other.data) - reinterpret_cast<intptr_t>(one.data);
  if (one.dtype != other.dtype || one.rank == StridedArray::kMaxRank ||
      !std::ranges::equal(one.shape(), other.shape()) ||
      !std::equal(one.strides, one.strides + one.rank, other.strides)) {
    return false;
  }
  StridedArray both = one;
  both.sizes[both.rank] = 2;
  both.strides[both.rank++] = distance / size_of(one.dtype);
  return both.has_nested_strides();
}

bool overlap(const Array& one, const Array& other) {
  if (one.is_empty() || other.is_empty()) return false;
  const auto first = one.bounds();
  const auto second = other.bounds();
  const bool apart = first.end <= second.begin || second.end <= first.begin;
  if (!one.is_copy && !other.is_copy && (apart || are_twin_slices(one, other))) return false;
  // Two slices of one array may interleave and yet share nothing.
  return interop("share_memory")(address_view(one), address_view(other)).is(Py_True);
}

bool same_view(const Array& one, const Array& other) {
  if (one.source.is(other.source)) return true;
  if (one.data != other.data || one.dtype != other.dtype ||
      !std::ranges::equal(one.shape(), other.shape())) {
    return false;
  }
  for (int d = 0; d < one.rank; ++d) {
    if (one.sizes[d] > 1 && one.strides[d] != other.strides[d]) return false;
  }
  return true;
}

}  // namespace

void claim_for_writing(Array& array) {
  if (array.is_misaligned) {
    throw std::invalid_argument(join(
        array.name, " is to be written, but does not start on a multiple of its element size"));
  }
  if (!array.writable ||
      (array.library == Library::other && interop("is_immutable")(array.source).is(Py_True))) {
    throw std::invalid_argument(join(array.name, " is read-only, but must be writable"));
  }
  if (!array.is_empty() && (array.is_copy || !array.has_nested_strides()) &&
      interop("overlaps_itself")(address_view(array)).is(Py_True)) {
    throw std::invalid_argument(
        join(array.name, " has elements that share memory, but each needs its own"));
  }
  array.is_given = true;
}

void refuse_overlap(const Array& result, const Array& other) {
  if (!overlap(other, result)) return;
  throw std::invalid_argument(
      join(result.name, " overlaps ", other.name, ", but must share no memory with it"));
}

Call::Call(Array& first, const char* argument, nb::handle object, nb::handle device,
           nb::handle stream, Device* preferred)
    : first_(first) {
  const std::optional<Stream> chosen = read_stream(stream);
  first.read(argument, object, chosen);
  if (first.library == Library::torch) refuse_tracing();
  note_lender(first);
  const Stream current = first.current_stream();
  stream_ = chosen.value_or(current);
  stream_is_current_ = stream_ == current;

  if (first.memory == Backend::cpu) {
    device_ = !device.is_none() ? &read_device(device) : preferred ? preferred : &cpu_device();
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
  read_anywhere(array, argument, object);
  require_same_place(array);
}

void Call::read_anywhere(Array& array, const char* argument, nb::handle object) {
  array.read(argument, object, stream_);
  note_lender(array);
}

void Call::require_same_place(const Array& array) const {
  if (array.memory != first_.memory || array.ordinal != first_.ordinal) {
    throw std::invalid_argument(join(array.name, " is on ", whereabouts(array), ", but ",
                                     first_.name, " is on ", whereabouts(first_),
                                     "; they must be in one place"));
  }
}

void Call::prepare_result(Array& result, nb::handle out, std::span<const int64_t> shape,
                          DType dtype, std::span<Array* const> inputs, const Array* in_place) {
  if (!*result.name) result.name = "out";
  if (out.is_none()) return allocate(result, shape, dtype);

  read(result, result.name, out);
  if (!std::ranges::equal(result.shape(), shape)) {
    throw std::invalid_argument(join(result.name, " has shape ", describe_shape(result.shape()),
                                     ", but the result has shape ", describe_shape(shape)));
  }
  if (result.dtype != dtype) {
    throw TypeError(join(result.name, " has type ", name_of(result.dtype),
                         ", but the result has type ", name_of(dtype)));
  }
  claim_for_writing(result);
  for (const Array* input : inputs) {
    if (input != in_place || !same_view(*input, result)) refuse_overlap(result, *input);
  }
}

void Call::allocate(Array& result, std::span<const int64_t> shape, DType dtype,
                    const StridedArray* order) const {
  result.allocate_like(first_, shape, dtype, stream_, stream_is_current_, order);
}

void Call::note_lender(const Array& array) {
  if (array.library != Library::other || array.memory == Backend::cpu) return;
  lent_.push_back(nb::make_tuple(array.source, array.keeper));
}

Staging* Call::staging() {
  if (!has_host_arrays() || !is_gpu(*device_)) return nullptr;
  if (!staging_) staging_.emplace(static_cast<Gpu&>(*device_), stream_);
  return &*staging_;
}

void Call::place_updated(Array& array) {
  if (!staging()) return;
  const WithoutGil unlocked;
  staging_->upload_for_update(array);
}

void Call::place(std::span<Array* const> inputs, Array* result) {
  if (!staging()) return;
  const WithoutGil unlocked;
  for (Array* input : inputs) staging_->upload(*input);
  if (result) staging_->reserve_result(*result);
}

const Kernel* Call::kernel(nb::handle choice, const char* op, DType dtype,
                           const std::string& layout, const char* dtype_b,
                           bool block_scales) const {
  if (choice.is_none()) return nullptr;
  return kernel_by("native_kernel", choice, op, dtype,
                   nb::make_tuple(layout.c_str(), dtype_b, block_scales));
}

const Kernel* Call::kernel_by(const char* function, nb::handle choice, const char* op, DType dtype,
                              const nb::tuple& traits) const {
  const nb::object resolve = nb::module_::import_("ck_tile_py._lookup").attr(function);
  return nb::cast<const Kernel*>(
      resolve(choice, op, target_of(*device_).name.c_str(), name_of(dtype), *traits));
}

void Call::hold_loans() const {
  nb::list loans;
  for (const nb::object& loan : lent_) loans.append(loan);
  interop("hold_until_done")(loans, reinterpret_cast<uintptr_t>(stream_));
}

nb::object Call::deliver(const Array& result) const {
  if (result.is_given && result.library == Library::torch) mark_written(result.source);
  if (result.is_copy) result.source[nb::ellipsis()] = result.keeper;
  if (!result.needs_import) return result.source;
  return interop("import_like")(first_.source, result.source, reinterpret_cast<uintptr_t>(stream_));
}

}  // namespace ckt::python
