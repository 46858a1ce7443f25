// Gives up the GIL in a way that daemon threads survive.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

namespace ckt::python {

// Before 3.14, Python ends a thread that wants the GIL during shutdown by unwinding its stack. That
// aborts the process at the first destructor, so the thread sleeps for good instead.
template <class Action>
auto surviving_shutdown(Action action) {
#ifdef __GLIBCXX__
  try {
    return action();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
#else
  return action();
#endif
}

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    surviving_shutdown([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

}  // namespace ckt::python
