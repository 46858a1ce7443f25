#include "array.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "ckt/host/errors.hpp"

namespace ckt::python {
namespace {

using dlpack::DeviceType;

void replace_by_aligned_copy(Array& array) {
  const auto [begin, end] = array.bounds();
  nb::bytearray copy(reinterpret_cast<const void*>(begin), end - begin);
  array.data = static_cast<char*>(copy.data()) + (reinterpret_cast<uintptr_t>(array.data) - begin);
  array.keeper = std::move(copy);
}

void read_capsule(Array& array, nb::object capsule) {
  // An unconsumed capsule frees its tensor when it goes.
  array.keeper = std::move(capsule);
  PyObject* object = array.keeper.ptr();
  if (PyCapsule_IsValid(object, "dltensor")) {
    return read_tensor(array,
                       *static_cast<dlpack::Tensor*>(PyCapsule_GetPointer(object, "dltensor")));
  }
  using Versioned = dlpack::VersionedTensor;
  const auto* managed =
      PyCapsule_IsValid(object, "dltensor_versioned")
          ? static_cast<Versioned*>(PyCapsule_GetPointer(object, "dltensor_versioned"))
          : nullptr;
  if (!managed || managed->major != 1) {
    throw TypeError(join(array.name, ".__dlpack__() did not give a tensor of DLPack 0 or 1"));
  }
  array.writable = !(managed->flags & (Versioned::kReadOnly | Versioned::kCopied));
  read_tensor(array, managed->tensor);
}

std::optional<DType> dtype_of(const dlpack::Tensor& tensor) {
  for (const TypeNames& type : kTypeNames) {
    if (type.code == tensor.code && 8 * size_of(type.dtype) == tensor.bits && tensor.lanes == 1) {
      return type.dtype;
    }
  }
  return std::nullopt;
}

// Memory of our own as a DLPack object, for libraries whose arrays cannot be written in place.
void allocate_exportable(Array& array) {
  size_t bytes = size_of(array.dtype);
  for (int64_t size : array.shape()) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) throw std::bad_alloc();
  }
  bytes = std::max<size_t>(bytes, 1);
  using Memory = std::shared_ptr<void>;
  Memory memory;
  if (array.memory == Backend::cpu) {
    memory = {cpu_device().allocate(bytes, {}), [](void* data) { cpu_device().release(data, {}); }};
  } else {
    Gpu& device = gpu(array.memory, array.ordinal);
    memory = {device.allocate_unordered(bytes),
              [&device](void* data) { device.release_unordered(data); }};
  }
  array.data = memory.get();
  const nb::capsule owner(new Memory(memory),
                          [](void* held) noexcept { delete static_cast<Memory*>(held); });

  const std::vector<size_t> shape(array.sizes, array.sizes + array.rank);
  const nb::dlpack::dtype type{static_cast<uint8_t>(names_of(array.dtype).code),
                               static_cast<uint8_t>(8 * size_of(array.dtype)), 1};
  const DeviceType where = array.memory == Backend::cpu   ? DeviceType::cpu
                           : array.memory == Backend::hip ? DeviceType::rocm
                                                          : DeviceType::cuda;
  array.source = nb::cast(nb::ndarray<nb::array_api>(array.data, shape.size(), shape.data(), owner,
                                                     array.strides, type, static_cast<int>(where),
                                                     array.ordinal));
}

// Fills in dense strides by which the dimensions lie as those of `pattern` do, unless that is
// row-major. Dimensions along which the pattern does not move keep their places.
bool follow_order(const StridedArray& pattern, std::span<const int64_t> shape, int64_t* strides) {
  const auto step = [&](int d) { return pattern.sizes[d] > 1 ? std::abs(pattern.strides[d]) : 0; };
  int order[StridedArray::kMaxRank];
  bool is_permuted = false;
  for (int d = 0; d < pattern.rank; ++d) {
    if (shape[d] == 0) return false;
    order[d] = d;
    for (int place = d, before = d - 1; before >= 0; --before) {
      if (step(order[before]) == 0) continue;
      if (step(order[before]) >= step(d)) break;
      std::swap(order[before], order[std::exchange(place, before)]);
      is_permuted = true;
    }
  }
  uint64_t stride = 1;
  for (int place = pattern.rank - 1; place >= 0; --place) {
    strides[order[place]] = static_cast<int64_t>(stride);
    stride *= shape[order[place]];
  }
  return is_permuted;
}

}  // namespace

nb::object interop(const char* function) {
  return nb::module_::import_("ck_tile_py._interop").attr(function);
}

const char* class_of(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }

nb::tuple as_tuple(std::span<const int64_t> shape) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(shape.size()));
  for (size_t d = 0; d < shape.size(); ++d) {
    PyTuple_SET_ITEM(tuple.ptr(), d, nb::int_(shape[d]).release().ptr());
  }
  return tuple;
}

void set_dtype(Array& array, std::optional<DType> dtype) {
  if (dtype && array.accepted.has(*dtype)) {
    array.dtype = *dtype;
    return;
  }
  const nb::str theirs(nb::getattr(array.source, "dtype", nb::str("unknown")));
  throw TypeError(join(array.name, " has type ", dtype ? name_of(*dtype) : theirs.c_str(),
                       ", but must be ", array.accepted.describe()));
}

void require_one_type(const Array& one, const Array& other) {
  if (one.dtype == other.dtype) return;
  throw TypeError(join(one.name, " has type ", name_of(one.dtype), " and ", other.name,
                       " has type ", name_of(other.dtype), ", but they must have one type"));
}

void read_tensor(Array& array, const dlpack::Tensor& tensor) {
  set_dtype(array, dtype_of(tensor));
  switch (tensor.device_type) {
    case DeviceType::cpu:
    case DeviceType::cuda_host:
    case DeviceType::rocm_host:
      break;
    case DeviceType::cuda:
    case DeviceType::cuda_managed:
    case DeviceType::rocm:
      array.memory = tensor.device_type == DeviceType::rocm ? Backend::hip : Backend::cuda;
      array.ordinal = tensor.device_id;
      break;
    default:
      throw DeviceError(join(array.name, " is on a device of DLPack type ",
                             static_cast<int>(tensor.device_type),
                             ", but must be on the CPU or on an AMD or NVIDIA GPU"));
  }

  if (tensor.rank > StridedArray::kMaxRank) {
    throw std::invalid_argument(join(array.name, " has ", tensor.rank, " dimensions; the most is ",
                                     StridedArray::kMaxRank));
  }
  array.set_row_major({tensor.shape, static_cast<size_t>(tensor.rank)});
  if (tensor.strides) std::copy_n(tensor.strides, tensor.rank, array.strides);
  array.data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  if (array.is_empty()) return;
  if (!tensor.data)
    throw TypeError(join(array.name, " is a ", class_of(array.source), " with no memory"));
  if (reinterpret_cast<uintptr_t>(array.data) % size_of(array.dtype) == 0) return;
  if (array.memory != Backend::cpu) {
    throw std::invalid_argument(
        join(array.name, " does not start on a multiple of its element size"));
  }
  // As are weights that are mapped from a file with a header of odd length.
  array.is_misaligned = true;
  if (!array.is_read_as_bytes) replace_by_aligned_copy(array);
}

void Array::read(const char* argument, nb::handle object, std::optional<Stream> stream) {
  name = argument;
  source = nb::borrow(object);
  if (read_numpy(*this, object)) return;
  library = is_torch(object) ? Library::torch : Library::other;
  if (library == Library::torch) {
    check_torch(argument, object);
    if (read_torch(*this, object)) return;
  }
  nb::object handle = nb::none();
  if (stream) handle = nb::int_(reinterpret_cast<uintptr_t>(*stream));
  read_capsule(*this, interop("export")(argument, object, handle));
}

Stream Array::current_stream() const {
  if (memory == Backend::cpu) return nullptr;
  if (library == Library::torch) {
    if (const auto stream = torch_stream(*this)) return *stream;
  }
  return reinterpret_cast<Stream>(nb::cast<uintptr_t>(interop("current_stream")(source)));
}

void Array::allocate_like(const Array& model, std::span<const int64_t> shape, DType type,
                          Stream stream, bool stream_is_current, const StridedArray* order) {
  int64_t ordered[kMaxRank];
  std::span<const int64_t> steps;
  if (order && follow_order(*order, shape, ordered)) steps = {ordered, shape.size()};
  if (model.library == Library::numpy) return read(name, new_numpy(shape, steps, type), stream);
  if (model.library == Library::torch && (stream_is_current || model.memory == Backend::cpu)) {
    return read(name, new_torch(model, shape, steps, type), stream);
  }
  const nb::object made = interop("empty_like")(model.source, as_tuple(shape), as_tuple(steps),
                                                name_of(type), reinterpret_cast<uintptr_t>(stream));
  if (!made.is_none()) return read(name, made, stream);

  library = Library::other;
  dtype = type;
  memory = model.memory;
  ordinal = model.ordinal;
  needs_import = true;
  set_row_major(shape);
  std::ranges::copy(steps, strides);
  allocate_exportable(*this);
}

}  // namespace ckt::python
