// What the simulator's test kernels share. The build defines the family.
#pragma once

#include "ckt/arch/sim.hpp"
#include "params.hpp"

using namespace ckt;
using namespace ckt::arch;

template <void (*kBody)(const TestParams&, Lds)>
struct TestKernel {
  using Params = TestParams;
  CKT_DEVICE static void run(const Params& params, Lds lds) { kBody(params, lds); }
};

template <class T>
CKT_DEVICE T read(const void* array, int64_t index) {
  return global_load(static_cast<const T*>(array) + index);
}

template <class T>
CKT_DEVICE void write(void* array, int64_t index, T value) {
  global_store(static_cast<T*>(array) + index, value);
}
