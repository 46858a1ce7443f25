// A Python array, read without a copy wherever its elements are addressable.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "ckt/host/device.hpp"
#include "ckt/host/strided_array.hpp"
#include "dlpack.hpp"
#include "number_types.hpp"

namespace ckt::python {

namespace nb = nanobind;

// A function of ck_tile_py._interop, which serves the paths that need not be fast.
nb::object interop(const char* function);

const char* class_of(nb::handle object);
nb::tuple as_tuple(std::span<const int64_t> shape);

enum class Library { numpy, torch, other };

struct Array : StridedArray {
  Array() : Array(kWideFloats) {}
  explicit Array(TypeSet types) : accepted(types) {}

  // Reading an array of another type is a TypeError.
  TypeSet accepted;
  nb::object source;
  // Keeps `data` alive if `source` does not: a DLPack capsule, or a copy.
  nb::object keeper;
  Library library = Library::numpy;
  Backend memory = Backend::cpu;
  int ordinal = 0;
  bool writable = true;
  // `keeper` is a copy, as NumPy's elements were misaligned or byte-swapped.
  bool is_copy = false;
  // Another library's host elements do not start on a multiple of their size. `data` is then a
  // copy's, unless the kernel reads them as bytes.
  bool is_misaligned = false;
  bool is_read_as_bytes = false;
  // `source` is a bare DLPack object of ours, which the caller's library has yet to import.
  bool needs_import = false;
  // An array of the caller's that the call writes, such as `out`.
  bool is_given = false;

  // `stream` is where the array will be used; empty means its library's current stream.
  void read(const char* argument, nb::handle object, std::optional<Stream> stream);
  Stream current_stream() const;

  // Keeps its name, and becomes a new dense array of the same library, on the same device, as
  // `model`. Its dimensions lie in memory as those of `order` do, or else row-major.
  void allocate_like(const Array& model, std::span<const int64_t> shape, DType dtype, Stream stream,
                     bool stream_is_current, const StridedArray* order = nullptr);
};

void require_one_type(const Array& one, const Array& other);

// numpy_array.cpp: the only file that sees NumPy's C interface.
bool is_numpy(nb::handle object);
bool read_numpy(Array& array, nb::handle object);
// Here and for PyTorch, `strides` are dense ones, or none for row-major.
nb::object new_numpy(std::span<const int64_t> shape, std::span<const int64_t> strides, DType dtype);

// torch_array.cpp: these give false or nothing unless PyTorch has DLPack's exchange table.
bool is_torch(nb::handle object);
void check_torch(const char* argument, nb::handle tensor);
void refuse_tracing();
void mark_written(nb::handle tensor);
bool read_torch(Array& array, nb::handle tensor);
std::optional<Stream> torch_stream(const Array& array);
nb::object new_torch(const Array& model, std::span<const int64_t> shape,
                     std::span<const int64_t> strides, DType dtype);

// For those two files.
void read_tensor(Array& array, const dlpack::Tensor& tensor);
// `dtype` is empty for one that is none of ours.
void set_dtype(Array& array, std::optional<DType> dtype);

}  // namespace ckt::python
