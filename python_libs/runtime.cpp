// The module of what all families share: kernels, devices, errors and the simulator's counters.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "ckt/cpu/support.hpp"
#include "ckt/host/errors.hpp"
#include "ckt/host/launch_log.hpp"
#include "ckt/host/scoped.hpp"
#include "ckt/host/simulator.hpp"
#include "ckt/host/staging.hpp"
#include "ckt/host/target.hpp"
#include "dlpack.hpp"
#include "gil.hpp"
#include "selection.hpp"

namespace ckt::python {
namespace {

namespace nb = nanobind;

void raise(const char* type, const std::exception& error) {
  PyErr_SetString(nb::module_::import_("ck_tile_py._errors").attr(type).ptr(), error.what());
}

void translate_errors(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const TypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const SimulatorLimitError& error) {
    raise("SimulatorLimitError", error);
  } catch (const UnsupportedError& error) {
    raise("UnsupportedError", error);
  } catch (const SimulationError& error) {
    raise("SimulationError", error);
  } catch (const DeviceError& error) {
    raise("DeviceError", error);
  }
}

std::string compile_in_python(const Kernel& kernel, CodeKind kind) {
  std::optional<nb::gil_scoped_acquire> locked;
  return surviving_shutdown([&] {
    locked.emplace();
    const nb::object provide = nb::module_::import_("ck_tile_py._kernel").attr("provide_code");
    const auto path = nb::cast<nb::bytes>(
        provide(nb::cast(&kernel, nb::rv_policy::reference), kind == CodeKind::simulator));
    return std::string(path.c_str(), path.size());
  });
}

// Runs Python's signal handlers, so that Ctrl-C raises KeyboardInterrupt.
void check_signals() {
  std::optional<nb::gil_scoped_acquire> locked;
  surviving_shutdown([&] {
    locked.emplace();
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

nb::tuple describe(const Device& device) {
  const DeviceInfo& info = device.info();
  return nb::make_tuple(info.name, info.arch, info.compute_units);
}

Stream as_stream(uintptr_t handle) { return reinterpret_cast<Stream>(handle); }

// The point that a stream had reached when this was made.
class Marker {
 public:
  Marker(int device_type, int ordinal, uintptr_t stream)
      : device_(gpu(device_type == int(dlpack::DeviceType::rocm) ? Backend::hip : Backend::cuda,
                    ordinal)),
        event_(device_) {
    device_.record(event_, as_stream(stream));
  }

  bool is_passed() const { return device_.has_happened(event_); }
  void delay(uintptr_t stream) const { device_.wait(as_stream(stream), event_); }

 private:
  Gpu& device_;
  ScopedEvent event_;
};

void define_kernel(nb::module_& module) {
  nb::class_<Kernel>(module, "Kernel")
      .def_ro("name", &Kernel::name)
      .def_ro("op", &Kernel::op)
      .def_ro("arch", &Kernel::arch)
      .def_prop_ro("code", [](const Kernel& k) { return nb::bytes(k.code.data(), k.code.size()); })
      .def_prop_ro("report", [](const Kernel& k) { return std::string(k.resources); })
      .def_prop_ro("fields", [](const Kernel& kernel) {
        nb::dict fields;
        for (const auto& [key, value] : kernel.row.fields()) fields[key.c_str()] = value;
        return fields;
      });
  // Never freed: devices and selectors key on a kernel's address.
  module.def(
      "new_kernel", [](const std::string& row) { return new Kernel(row); },
      nb::rv_policy::reference);
  module.def("last_kernel", last_kernel, nb::rv_policy::reference);
}

}  // namespace

NB_MODULE(_runtime, module) {
  // Python's caches hold kernels until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_errors);
  set_code_provider(compile_in_python);
  set_simulator_interruption(check_signals);
  define_kernel(module);
  define_selection(module);

  module.def("built_targets", [] {
    std::vector<std::string> names;
    for (const Target& known : targets()) {
      if (known.built) names.push_back(known.name);
    }
    return names;
  });
  module.def("cpu", [] { return describe(cpu_device()); });
  module.def("cpu_supports", [](const std::string& isa) { return cpu::supports(isa); });
  module.def("gpus", [] {
    nb::list found;
    for (const Gpu* device : gpus()) found.append(describe(*device));
    return found;
  });
  module.def("require_gpu", [](int index) { gpu(index); });
  nb::class_<Marker>(module, "Marker")
      .def(nb::init<int, int, uintptr_t>())
      .def("is_passed", &Marker::is_passed)
      .def("delay", &Marker::delay);
  module.def("latest_staged_seconds", Staging::latest_seconds);
  module.def("workspace_bytes", Workspace::requested_bytes);

  module.def("simulator_counts", [] {
    const SimulatorCounts counts = simulator_counts();
    return nb::make_tuple(counts.bank_conflicts, counts.matrix_instructions, counts.lds_bytes,
                          counts.global_bytes, counts.store_bank_conflicts);
  });
  module.def("simulate_only", simulate_only);
  module.def("start_launch_log", start_launch_log);
  module.def("launched_kernels", launched_kernels);
}

}  // namespace ckt::python
