// Publishes an operation as a built-in function with Python's own calling rules. nanobind's
// functions cannot be inspected or pickled, and answer a misspelt keyword with a bare signature.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <string>
#include <utility>
#include <vector>

namespace ckt::python {

namespace nb = nanobind;

class Operation {
 public:
  struct Keyword {
    const char* name;
    nb::object fallback = nb::none();
  };

  // `function` takes the arrays, then the keywords, then those that all operations share: out,
  // device, stream, kernel and allow_tf32. Each is passed by position, or all are as one struct
  // that has nothing but their handles.
  template <auto function>
  static void define(nb::module_& module, const char* name, std::vector<const char*> arrays,
                     std::vector<Keyword> keywords, const char* doc) {
    keywords.insert(
        keywords.end(),
        {{"out"}, {"device"}, {"stream"}, {"kernel"}, {"allow_tf32", nb::bool_(false)}});
    define_plain<function>(module, name, std::move(arrays), std::move(keywords), doc);
  }

  // The same, without the shared keywords.
  template <auto function>
  static void define_plain(nb::module_& module, const char* name, std::vector<const char*> arrays,
                           std::vector<Keyword> keywords, const char* doc) {
    static Operation* operation;
    operation =
        new Operation(name, arrays, std::move(keywords), doc,
                      [](PyObject* const* arguments) { return spread(function, arguments); });
    operation->publish(module,
                       [](PyObject*, PyObject* const* values, Py_ssize_t count, PyObject* names) {
                         return operation->call(values, count, names);
                       });
  }

 private:
  using Entry = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*);
  using Body = nb::object (*)(PyObject* const*);
  static constexpr size_t kMaxParameters = 40;

  template <class... Handles>
  static nb::object spread(nb::object (*function)(Handles...), PyObject* const* arguments) {
    return [&]<size_t... kIndices>(std::index_sequence<kIndices...>) {
      return function(arguments[kIndices]...);
    }(std::index_sequence_for<Handles...>());
  }

  template <class Handles>
  static nb::object spread(nb::object (*function)(const Handles&), PyObject* const* arguments) {
    std::array<PyObject*, sizeof(Handles) / sizeof(PyObject*)> values;
    static_assert(values.size() <= kMaxParameters);
    for (size_t i = 0; i < values.size(); ++i) values[i] = arguments[i];
    return function(__builtin_bit_cast(Handles, values));
  }

  Operation(const char* name, const std::vector<const char*>& arrays, std::vector<Keyword> keywords,
            const char* doc, Body body);
  void publish(nb::module_& module, Entry entry);
  PyObject* call(PyObject* const* values, Py_ssize_t count, PyObject* names) const;

  size_t arrays_;
  std::vector<nb::object> names_;
  // Null for the arrays. Like the operation itself, they are never freed.
  std::array<PyObject*, kMaxParameters> fallbacks_ = {};
  Body body_;
  std::string doc_;
  PyMethodDef definition_{};
};

}  // namespace ckt::python
