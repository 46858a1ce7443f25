// PyTorch tensors and streams come through DLPack's table of C functions, which is many times
// faster than __dlpack__. Nothing of PyTorch is linked or imported.
#include "array.hpp"
#include "ckt/host/errors.hpp"

namespace ckt::python {
namespace {

// Its references are never dropped, as PyTorch is never unloaded.
struct Torch {
  nb::handle module;
  PyTypeObject* tensor_type;
  const dlpack::ExchangeApi* exchange;
  nb::handle requires_grad = intern("requires_grad");
  nb::handle is_neg = intern("is_neg");
  nb::handle new_empty = intern("new_empty");
  nb::handle new_empty_strided = intern("new_empty_strided");
  nb::handle increment_version = find({"autograd", "graph", "increment_version"});
  // What that calls, in every PyTorch that has the table.
  nb::handle increment_versions = find({"_C", "_increment_version"});
  // Cheap signs of tangents and tracers. They are not public, so they may be missing.
  nb::handle forward_ad = find({"autograd", "forward_ad"});
  nb::handle dual_level = intern("_current_level");
  nb::handle is_tracing = find({"_C", "_is_tracing"});
  nb::handle dispatch_modes = find({"_C", "_len_torch_dispatch_stack"});

  nb::handle find(std::initializer_list<const char*> path) const {
    nb::object found = nb::borrow(module);
    for (const char* name : path) found = nb::getattr(found, name, nb::none());
    return found.release();
  }

  static nb::handle intern(const char* name) { return PyUnicode_InternFromString(name); }
};

const Torch* torch = nullptr;

const dlpack::ExchangeApi* exchange_of(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) return nullptr;
  auto* api = static_cast<const dlpack::ExchangeApi*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (api && api->major != 1) api = api->older;
  return api && api->view ? api : nullptr;
}

bool may_have_tangents() {
  const nb::object level = nb::getattr(torch->forward_ad, torch->dual_level, nb::none());
  return level.is_none() || nb::cast<int>(level) >= 0;
}

}  // namespace

bool is_torch(nb::handle object) {
  if (!torch) {
    const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (!module || !nb::hasattr(module, "Tensor")) return false;
    const nb::handle type = nb::getattr(module, "Tensor").release();
    torch =
        new Torch{module.inc_ref(), reinterpret_cast<PyTypeObject*>(type.ptr()), exchange_of(type)};
  }
  return PyObject_TypeCheck(object.ptr(), torch->tensor_type);
}

// DLPack carries none of these properties.
void check_torch(const char* argument, nb::handle tensor) {
  if (nb::getattr(tensor, torch->requires_grad).is(Py_True) &&
      torch->module.attr("is_grad_enabled")().is(Py_True)) {
    throw std::invalid_argument(join(argument,
                                     " requires gradients, which this call would lose: "
                                     "use ck_tile_py.torch, which has autograd; or detach it, or "
                                     "call under torch.no_grad()"));
  }
  if (may_have_tangents()) interop("refuse_tangent")(argument, tensor);
  if (tensor.attr(torch->is_neg)().is(Py_True)) {
    throw std::invalid_argument(join(argument, " is a negated view: call resolve_neg() on it"));
  }
}

void refuse_tracing() {
  const auto shows = [](nb::handle sign) {
    return sign.is_none() || PyObject_IsTrue(sign().ptr());
  };
  if (shows(torch->is_tracing) || shows(torch->dispatch_modes)) interop("refuse_tracing")();
}

// So that autograd notices if it had saved the old values.
void mark_written(nb::handle tensor) {
  if (torch->exchange && !torch->increment_versions.is_none()) {
    torch->increment_versions(nb::make_tuple(tensor));
  } else if (!torch->increment_version.is_none()) {
    torch->increment_version(tensor);
  }
}

bool read_torch(Array& array, nb::handle tensor) {
  if (!torch->exchange) return false;
  dlpack::Tensor view;
  if (torch->exchange->view(tensor.ptr(), &view) != 0) {
    nb::python_error cause;
    nb::raise_from(cause, PyExc_TypeError, "%s is not a dense %s tensor", array.name,
                   array.accepted.describe().c_str());
  }
  read_tensor(array, view);
  // A view of freed storage has its offset for an address. Only a low address can be one.
  const auto address = reinterpret_cast<uintptr_t>(array.data);
  if (address < uintptr_t{1} << 38 && !array.is_empty() &&
      address == nb::cast<uintptr_t>(tensor.attr("storage_offset")()) * size_of(array.dtype)) {
    throw TypeError(join(array.name, " is a ", class_of(tensor), " with no memory"));
  }
  return true;
}

std::optional<Stream> torch_stream(const Array& array) {
  if (!torch->exchange) return std::nullopt;
  Stream stream = nullptr;
  const auto type =
      array.memory == Backend::hip ? dlpack::DeviceType::rocm : dlpack::DeviceType::cuda;
  if (torch->exchange->current_stream(type, array.ordinal, &stream) != 0) throw nb::python_error();
  return stream;
}

// PyTorch's own allocator, so that its streams, graphs and statistics know the memory.
nb::object new_torch(const Array& model, std::span<const int64_t> shape,
                     std::span<const int64_t> strides, DType dtype) {
  const auto make = [&](nb::handle method, const auto&... layout) -> nb::object {
    const auto create = model.source.attr(method);
    if (dtype == model.dtype) return create(layout...);
    return create(layout..., nb::arg("dtype") = torch->module.attr(names_of(dtype).library));
  };
  // PyTorch parses sizes faster one by one than as a tuple.
  if (strides.empty() && !shape.empty()) return make(torch->new_empty, *as_tuple(shape));
  return make(torch->new_empty_strided, as_tuple(shape), as_tuple(strides));
}

}  // namespace ckt::python
