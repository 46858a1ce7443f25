// The module of the measuring family. It takes addresses on trust: ck_tile_py._measuring checks
// them.
#include "ckt/host/measure.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arguments.hpp"
#include "ckt/host/errors.hpp"
#include "ckt/host/stopwatch.hpp"
#include "family.hpp"
#include "gil.hpp"

namespace ckt::python {
namespace {

using namespace nb::literals;
using Unlocked = nb::call_guard<WithoutGil>;
using Triple = std::array<int64_t, 3>;
constexpr auto kReference = nb::rv_policy::reference;

void* pointer(uintptr_t address) { return reinterpret_cast<void*>(address); }
uintptr_t number(const void* address) { return reinterpret_cast<uintptr_t>(address); }

Gpu& require_gpu(Device& device) {
  if (Gpu* gpu = as_gpu(device)) return *gpu;
  throw std::invalid_argument(join("the ", device.info().name, " is not a GPU"));
}

dlpack::DeviceType dlpack_type(const Device& device) {
  if (device.info().backend == Backend::hip) return dlpack::DeviceType::rocm;
  return device.info().backend == Backend::cuda ? dlpack::DeviceType::cuda
                                                : dlpack::DeviceType::cpu;
}

void define_devices(nb::module_& module) {
  nb::class_<Device>(module, "Device")
      .def_prop_ro("product", [](const Device& device) { return device.info().name; })
      .def_prop_ro("arch", [](const Device& device) { return device.info().arch; })
      .def_prop_ro("compute_units", [](const Device& d) { return d.info().compute_units; })
      .def_prop_ro("is_gpu", [](Device& device) { return as_gpu(device) != nullptr; })
      .def_prop_ro("dlpack_device",
                   [](const Device& device) {
                     return nb::make_tuple(int(dlpack_type(device)), device.info().index);
                   })
      .def(
          "synchronize",
          [](Device& device, uintptr_t stream) {
            require_gpu(device).synchronize(pointer(stream));
          },
          Unlocked());
  module.def("device_named", read_device, nb::arg().none(), kReference);
  module.def(
      "gpu_at",
      [](int type, int ordinal) -> Device& {
        return gpu(type == int(dlpack::DeviceType::rocm) ? Backend::hip : Backend::cuda, ordinal);
      },
      kReference);
  module.def("stream_of", [](nb::handle stream) { return number(*read_stream(stream)); });
}

nb::object export_array(nb::handle owner, const Device& device, uintptr_t address,
                        const std::string& dtype_name, const std::vector<size_t>& shape,
                        const std::vector<int64_t>& strides) {
  const DType dtype = dtype_name == "bool"    ? DType::boolean
                      : dtype_name == "int64" ? DType::int64
                                              : dtype_named(dtype_name);
  const nb::dlpack::dtype type{static_cast<uint8_t>(names_of(dtype).code),
                               static_cast<uint8_t>(8 * size_of(dtype)), 1};
  return nb::cast(nb::ndarray<nb::array_api>(pointer(address), shape.size(), shape.data(), owner,
                                             strides.data(), type, int(dlpack_type(device)),
                                             device.info().index));
}

nb::tuple import_array(const std::string& argument, nb::handle object, nb::handle stream) {
  Array array({DType::fp32, DType::fp16, DType::bf16, DType::fp8, DType::bf8, DType::fp8_fnuz,
               DType::bf8_fnuz, DType::int8, DType::int32});
  array.read(argument.c_str(), object, read_stream(stream));
  Device& device = array.memory == Backend::cpu ? cpu_device() : gpu(array.memory, array.ordinal);
  return nb::make_tuple(nb::make_tuple(array.source, array.keeper ? array.keeper : nb::none()),
                        nb::cast(&device, kReference), number(array.data), name_of(array.dtype),
                        std::vector<int64_t>(array.sizes, array.sizes + array.rank),
                        std::vector<int64_t>(array.strides, array.strides + array.rank));
}

void define_memory(nb::module_& module) {
  nb::class_<DeviceBuffer>(module, "Buffer")
      .def(nb::init<Device&, size_t>())
      .def_prop_ro("address", [](const DeviceBuffer& buffer) { return number(buffer.data()); })
      .def(
          "fill",
          [](const DeviceBuffer& buffer, uint32_t word, uintptr_t stream) {
            fill(buffer, word, pointer(stream));
          },
          Unlocked());
  for (const auto& [name, copy] : {std::pair("upload", &upload), {"download", &download}}) {
    module.def(
        name,
        [copy = copy](Device& device, uintptr_t to, uintptr_t from, size_t bytes,
                      uintptr_t stream) {
          copy(device, pointer(to), pointer(from), bytes, pointer(stream));
        },
        Unlocked());
  }
  module.def("export_array", export_array);
  module.def("import_array", import_array, nb::arg(), nb::arg().none(), nb::arg().none());
}

void define_checking(nb::module_& module) {
  nb::class_<PlainArray>(module, "PlainArray")
      .def(nb::init<>())
      .def("__init__", [](PlainArray* self, uintptr_t address, const std::string& dtype,
                          Triple sizes, Triple strides) {
        new (self) PlainArray{pointer(address),
                              dtype_named(dtype),
                              {sizes[0], sizes[1], sizes[2]},
                              {strides[0], strides[1], strides[2]}};
      });
  nb::class_<PlainOperand>(module, "PlainOperand")
      .def(nb::init<PlainArray, PlainArray, int32_t, double>());
  nb::class_<PlainTerm>(module, "PlainTerm").def(nb::init<PlainArray, double, int32_t>());
  module.attr("MAX_TERMS") = kMaxPlainTerms;
  module.attr("EXPECTATION_BYTES") = sizeof(Expectation);

  module.def(
      "expect",
      [](Device& device, const PlainOperand& a, const PlainOperand& b, double alpha,
         const std::vector<PlainTerm>& terms, nb::handle activation, std::array<double, 3> shares,
         uintptr_t expectations, uintptr_t stream) {
        if (terms.size() > kMaxPlainTerms) throw std::invalid_argument("too many terms");
        const ChosenActivation named = read_activation(activation);
        ExpectParams params{.a = a,
                            .b = b,
                            .alpha = alpha,
                            .term_count = static_cast<int32_t>(terms.size()),
                            .terms = {},
                            .activation = named.kind,
                            .low = named.low,
                            .high = named.high,
                            .share_of_terms = shares[0],
                            .share_of_value = shares[1],
                            .share_of_narrow_sums = shares[2],
                            .expectations = static_cast<Expectation*>(pointer(expectations))};
        std::copy(terms.begin(), terms.end(), params.terms);
        const WithoutGil unlocked;
        expect(device, params, pointer(stream));
      },
      "device"_a, "a"_a, "b"_a, "alpha"_a, "terms"_a, "activation"_a.none(), "shares"_a,
      "expectations"_a, "stream"_a);

  module.def("compare", [](Device& device, const PlainArray& result, uintptr_t expectations,
                           std::array<double, 3> rounding, uintptr_t stream) {
    Finding worst;
    {
      const WithoutGil unlocked;
      worst = compare(device, result, static_cast<Expectation*>(pointer(expectations)),
                      {rounding[0], rounding[1], rounding[2]}, pointer(stream));
    }
    return nb::make_tuple(worst.ratio, worst.index, worst.got, worst.expected, worst.wrong);
  });
}

void define_timing(nb::module_& module) {
  nb::class_<CacheFlusher>(module, "CacheFlusher", nb::is_weak_referenceable())
      .def(nb::init<>())
      .def(
          "flush",
          [](CacheFlusher& flusher, Device& device, uintptr_t stream) {
            flusher.flush(device, pointer(stream));
          },
          Unlocked());
  module.def(
      "delay",
      [](Device& device, double seconds, uintptr_t stream) {
        sweep(device, nullptr, seconds, pointer(stream));
      },
      Unlocked());

  nb::class_<Stopwatch>(module, "Stopwatch")
      .def(nb::init<>())
      .def(
          "start",
          [](Stopwatch& watch, CacheFlusher* flusher, double delay, bool before_staged_calls) {
            watch.start({flusher, delay, before_staged_calls});
          },
          nb::arg().none(), nb::arg(), nb::arg())
      .def(
          "cover",
          [](Stopwatch& watch, Device& device, uintptr_t stream) {
            watch.cover(require_gpu(device), pointer(stream));
          },
          Unlocked())
      .def("stop", [](Stopwatch& watch) {
        Stopwatch::Lap lap;
        {
          const WithoutGil unlocked;
          lap = watch.stop();
        }
        nb::list places;
        for (const auto& [gpu, stream, is_staged] : lap.places) {
          places.append(nb::make_tuple(nb::cast(static_cast<Device*>(gpu), kReference),
                                       number(stream), is_staged));
        }
        return nb::make_tuple(lap.seconds, lap.staged_seconds, places);
      });
}

}  // namespace

NB_MODULE(_measure, module) {
  define_family(module, measure_table());
  define_devices(module);
  define_memory(module);
  define_checking(module);
  define_timing(module);
}

}  // namespace ckt::python
