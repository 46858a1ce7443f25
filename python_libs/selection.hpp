// How a Dispatcher's policy reaches a call, and what the modules offer to selection in Python.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "ckt/host/selection.hpp"

namespace ckt::python {

// A Dispatcher passes the pair (its policy, the caller's `kernel=`) as `kernel=`. This gives the
// policy, or null, and leaves the caller's own argument in `kernel`.
inline const Policy* take_policy(nanobind::handle& kernel) {
  if (!PyTuple_CheckExact(kernel.ptr()) || PyTuple_GET_SIZE(kernel.ptr()) != 2) return nullptr;
  const nanobind::handle first = PyTuple_GET_ITEM(kernel.ptr(), 0);
  if (!nanobind::isinstance<Policy>(first)) return nullptr;
  kernel = PyTuple_GET_ITEM(kernel.ptr(), 1);
  return nanobind::cast<const Policy*>(first);
}

// (verdicts, decision or None, notes), as _selection.py reads them.
inline nanobind::tuple as_tuple(const Explanation& explanation) {
  namespace nb = nanobind;
  const auto kernel = [](const Kernel* k) { return nb::cast(k, nb::rv_policy::reference); };
  nb::list verdicts, notes;
  for (const Verdict& each : explanation.verdicts) {
    verdicts.append(nb::make_tuple(kernel(each.kernel), each.seconds, each.refusal, each.remark,
                                   name_of(each.schedule)));
  }
  for (const std::string& note : explanation.notes) notes.append(note);
  nb::object decision = nb::none();
  if (const auto& made = explanation.decision) {
    decision = nb::make_tuple(kernel(made->kernel), name_of(made->schedule), name_of(made->basis),
                              made->seconds);
  }
  return nb::make_tuple(verdicts, decision, notes);
}

void define_selection(nanobind::module_& module);
void define_gemm_selection(nanobind::module_& module);
void define_conv_selection(nanobind::module_& module);
void define_attention_selection(nanobind::module_& module);

}  // namespace ckt::python
