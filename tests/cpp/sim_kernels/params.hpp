// What the simulator's test kernels are told.
#pragma once

#include <stdint.h>

// The fault that a kernel commits. With `none` it is its own correct twin.
enum class Plant : int32_t {
  none,
  no_barrier_after_store,
  no_barrier_after_load,
  waves_share_a_slot,
  wave_skips_barrier,
  lanes_skip_barrier,
  lanes_skip_load,
  short_wait,
  no_barrier_after_wait,
  store_before_wait,
  offset_differs,
  buffer_differs,
};

struct TestParams {
  const void* a = nullptr;
  const void* b = nullptr;
  void* out = nullptr;
  Plant plant = Plant::none;
  uint32_t size = 0;
  uint32_t offset = 0;
};
