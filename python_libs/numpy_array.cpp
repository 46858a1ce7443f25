// NumPy arrays go through NumPy's C interface: neither DLPack nor buffers carry ml_dtypes' types.
#include "array.hpp"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include "ckt/host/errors.hpp"

namespace ckt::python {
namespace {

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

nb::object checked(PyObject* object) {
  if (!object) throw nb::python_error();
  return nb::steal(object);
}

std::optional<DType> dtype_of(const PyArray_Descr* type) {
  if (type->type_num == NPY_FLOAT) return DType::fp32;
  if (type->type_num == NPY_HALF) return DType::fp16;
  if (type->type_num == NPY_INT8) return DType::int8;
  if (type->type_num == NPY_INT32) return DType::int32;
  if (type->type_num == NPY_INT64 || type->type_num == NPY_LONGLONG) return DType::int64;
  if (type->type_num == NPY_BOOL) return DType::boolean;
  std::string_view name = type->typeobj->tp_name;
  name.remove_prefix(name.rfind('.') + 1);
  for (const TypeNames& known : kTypeNames) {
    if (PyTypeNum_ISUSERDEF(type->type_num) && name == known.library) return known.dtype;
  }
  return std::nullopt;
}

}  // namespace

bool is_numpy(nb::handle object) {
  import_numpy();
  return PyArray_Check(object.ptr());
}

bool read_numpy(Array& array, nb::handle object) {
  if (!is_numpy(object)) return false;
  if (!PyArray_CheckExact(object.ptr()) && nb::hasattr(object, "mask")) {
    throw TypeError(join(array.name, " is a masked array, whose mask would be ignored"));
  }
  auto* view = reinterpret_cast<PyArrayObject*>(object.ptr());
  set_dtype(array, dtype_of(PyArray_DESCR(view)));
  array.writable = PyArray_ISWRITEABLE(view);
  if (!PyArray_ISBEHAVED_RO(view)) {
    array.keeper = interop("aligned_copy")(object);
    array.is_copy = true;
    view = reinterpret_cast<PyArrayObject*>(array.keeper.ptr());
  }
  array.data = PyArray_DATA(view);
  array.rank = PyArray_NDIM(view);
  for (int d = 0; d < array.rank; ++d) {
    array.sizes[d] = PyArray_DIM(view, d);
    array.strides[d] = PyArray_STRIDE(view, d) / size_of(array.dtype);
  }
  return true;
}

nb::object new_numpy(std::span<const int64_t> shape, std::span<const int64_t> strides,
                     DType dtype) {
  import_numpy();
  PyArray_Descr* type = nullptr;
  if (dtype == DType::bf16) {
    static PyObject* bfloat16 = nullptr;
    if (!bfloat16) bfloat16 = interop("numpy_dtype")("bf16").release().ptr();
    type = reinterpret_cast<PyArray_Descr*>(Py_NewRef(bfloat16));
  } else {
    type = PyArray_DescrFromType(dtype == DType::fp32   ? NPY_FLOAT
                                 : dtype == DType::fp16 ? NPY_HALF
                                                        : NPY_INT32);
  }
  static_assert(sizeof(npy_intp) == sizeof(int64_t));
  npy_intp byte_strides[StridedArray::kMaxRank];
  for (size_t d = 0; d < strides.size(); ++d) {
    byte_strides[d] = static_cast<uint64_t>(strides[d]) * size_of(dtype);
  }
  return checked(PyArray_NewFromDescr(&PyArray_Type, type, static_cast<int>(shape.size()),
                                      reinterpret_cast<const npy_intp*>(shape.data()),
                                      strides.empty() ? nullptr : byte_strides, nullptr, 0,
                                      nullptr));
}

}  // namespace ckt::python
