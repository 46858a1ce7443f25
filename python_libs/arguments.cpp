#include "arguments.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "ckt/host/errors.hpp"
#include "ckt/host/selection.hpp"
#include "ckt/host/target.hpp"

namespace ckt::python {
namespace {

constexpr std::pair<std::string_view, Activation> kActivations[] = {
    {"relu", Activation::relu},           {"gelu", Activation::gelu},
    {"gelu_tanh", Activation::gelu_tanh}, {"silu", Activation::silu},
    {"sigmoid", Activation::sigmoid},     {"tanh", Activation::tanh},
    {"hardswish", Activation::hardswish},
};

}  // namespace

std::string_view text_of(nb::handle value) {
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (!text) throw nb::python_error();
  return {text, static_cast<size_t>(size)};
}

bool is_list(nb::handle value) { return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr()); }

bool is_nothing(nb::handle value) {
  return value.is_none() || (is_list(value) && Py_SIZE(value.ptr()) == 0);
}

bool is_number(nb::handle value) {
  if (PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr())) return true;
  return !is_numpy(value) && !is_torch(value) && interop("is_number")(value).is(Py_True);
}

bool is_integer(nb::handle value) {
  if (PyLong_Check(value.ptr())) return !PyBool_Check(value.ptr());
  return PyIndex_Check(value.ptr()) && is_number(value);
}

std::string must_be(const char* argument, nb::handle value, const char* needed) {
  return join(argument, " is ", nb::repr(value).c_str(), ", but must be ", needed);
}

int64_t read_integer(const char* argument, nb::handle value) {
  if (!is_integer(value)) {
    throw TypeError(join(argument, " is a ", class_of(value), ", but must be an integer"));
  }
  const Py_ssize_t number = PyNumber_AsSsize_t(value.ptr(), nullptr);
  if (number == -1 && PyErr_Occurred()) throw nb::python_error();
  return number;
}

double read_real(const char* argument, nb::handle value) {
  double number = 0;
  const bool is_plain = PyFloat_CheckExact(value.ptr()) || PyLong_CheckExact(value.ptr());
  if (is_plain && nb::try_cast(value, number)) return number;
  return nb::cast<double>(interop("real_number")(argument, value));
}

float read_scalar(const char* argument, nb::handle value) {
  const double number = read_real(argument, value);
  const auto narrowed = static_cast<float>(number);
  if (std::isinf(narrowed) && !std::isinf(number)) {
    throw std::invalid_argument(join(argument, " is ", number, ", which fp32 cannot hold"));
  }
  return narrowed;
}

bool read_flag(const char* argument, nb::handle value) {
  if (PyBool_Check(value.ptr())) return value.is(Py_True);
  throw TypeError(join(argument, " is a ", class_of(value), ", but must be True or False"));
}

DType read_dtype(const char* argument, nb::handle value, TypeSet accepted, const char* remark) {
  // Programs pass the same few objects again and again. Holding one keeps its address unique.
  static auto& known = *new std::vector<std::pair<nb::object, DType>>;
  for (const auto& [object, dtype] : known) {
    if (object.is(value) && accepted.has(dtype)) return dtype;
  }
  const nb::object name = interop("our_dtype_name")(value);
  if (name.is_none() || !accepted.has(dtype_named(text_of(name)))) {
    throw TypeError(join(argument, " is ", nb::repr(value).c_str(), ", but must be ",
                         accepted.describe(), remark));
  }
  const DType dtype = dtype_named(text_of(name));
  if (known.size() < 32) known.emplace_back(nb::borrow(value), dtype);
  return dtype;
}

ChosenActivation read_activation(nb::handle value) {
  if (value.is_none()) return {};
  const bool is_name = PyUnicode_Check(value.ptr());
  if (is_name) {
    for (const auto& [name, activation] : kActivations) {
      if (name == text_of(value)) return {activation};
    }
  } else if (nb::isinstance(value, nb::module_::import_("ck_tile_py").attr("Clamp"))) {
    return {Activation::clamp, nb::cast<float>(value.attr("low")),
            nb::cast<float>(value.attr("high"))};
  }
  std::string message = join("activation is ", nb::repr(value).c_str(), ", but must be ");
  for (const auto& entry : kActivations) message += join("'", entry.first, "', ");
  message += "a Clamp or None";
  if (is_name) throw std::invalid_argument(message);
  throw TypeError(message);
}

Schedule read_schedule(nb::handle value) {
  if (value.is_none()) return {};
  static nb::handle base, name;
  if (!base) {
    name = PyUnicode_InternFromString("_name");
    base = nb::getattr(nb::module_::import_("ck_tile_py._schedules"), "_Schedule").release();
  }
  if (!PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(base.ptr()))) {
    throw TypeError(join("schedule is ", nb::repr(value).c_str(),
                         ", but must be None, DataParallel(), SplitK(n) or StreamK()"));
  }
  return schedule_named(text_of(nb::getattr(value, name)));
}

std::optional<Stream> read_stream(nb::handle value) {
  if (value.is_none()) return std::nullopt;
  const nb::object number =
      PyLong_CheckExact(value.ptr()) ? nb::borrow(value) : interop("stream_handle")(value);
  // No address lies in the first page; 0, 1 and 2 are the runtimes' default streams.
  uintptr_t handle = 0;
  if (!nb::try_cast(number, handle) || (handle > 2 && handle < 4096)) {
    throw std::invalid_argument(
        join("stream is ", nb::repr(number).c_str(), ", which is no stream's handle"));
  }
  return reinterpret_cast<Stream>(handle);
}

Device& read_device(nb::handle value) {
  constexpr const char* kForms = "'cpu', 'gpu', 'gpu:1' or the like, or 'sim:gfx942' or the like";
  if (!PyUnicode_Check(value.ptr())) {
    if (nb::isinstance(value, nb::module_::import_("ck_tile_py").attr("Device"))) {
      return read_device(nb::getattr(value, "name"));
    }
    throw TypeError(join("device is a ", class_of(value), ", but must be ", kForms));
  }
  const std::string_view text = text_of(value);
  if (text == "cpu") return cpu_device();
  if (text == "gpu") return gpu(0);
  const std::string_view rest = text.substr(std::min<size_t>(text.size(), 4));
  if (text.starts_with("gpu:")) {
    int index = -1;
    const char* end = std::from_chars(rest.data(), rest.data() + rest.size(), index).ptr;
    if (index >= 0 && end == rest.data() + rest.size()) return gpu(index);
  } else if (text.starts_with("sim:")) {
    const nb::object name = interop("canonical_arch")(nb::str(rest.data(), rest.size()));
    const Target& simulated = target(text_of(name));
    if (simulated.backend == Backend::hip) return simulator_device(simulated.row);
    throw std::invalid_argument(join("device is '", text, "', but only gfx targets are simulated"));
  }
  throw std::invalid_argument(
      join("device is ", nb::repr(value).c_str(), ", but must be ", kForms));
}

std::string name_of(const Device& device) {
  const DeviceInfo& info = device.info();
  if (info.backend == Backend::cpu) return "cpu";
  if (info.backend == Backend::simulator) return "sim:" + info.arch;
  return join("gpu:", std::ranges::find(gpus(), &device) - gpus().begin());
}

}  // namespace ckt::python
