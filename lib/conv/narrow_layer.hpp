// A problem as the `direct` kernels see it: two axes, and tensors that they can address.
#pragma once

#include "candidate.hpp"
#include "ckt/wave/narrow/plans.hpp"
#include "tensors.hpp"

namespace ckt::conv_detail::direct {

enum class Form { depthwise, groups, stem };

// What the planner reads in the kernel's row.
struct Traits {
  explicit Traits(const Kernel& kernel);
  static const Traits& of(const Kernel& kernel);

  Form form;
  int threads, wave_size, waves, lds_bytes, blocks_per_cu, loads_in_flight;
  int positions_per_wave, input_run, output_run, bands;
  bool fetches_ahead, skews_window, splits_columns;
  int bank_bytes;  // That LDS reads at once. Only kernels that fetch ahead say.
};

// x or y. `used` has one group, and is a dense copy unless the caller's own will do.
struct Operand {
  Tensor given, used;
  bool is_copy;

  // The copy, with the caller's groups.
  Tensor copy() const;
};

struct Layer {
  // The kernel does not refuse the problem's shape.
  Layer(const Traits& kernel, const ConvParams& problem);

  bool is(ConvDirection direction) const { return problem.direction == direction; }
  // Whether a kernel's 32-bit strides can hold the operands'.
  bool is_addressable() const;

  // It has vectors if runs of `unit` channels are aligned, and `run` is whole units.
  narrow::Tensor view(const Operand& operand, int run, int unit) const;
  narrow::Filter filter() const;

  const Traits& kernel;
  const ConvParams& problem;
  Operand x, y;
  ConvAxis down, across;
  int32_t images;
  // Sequences stand in for rows, so that a lane's patch is full.
  bool images_are_rows = false;
};

// Why no tile could suit, or null.
const char* shape_refusal(const Traits& kernel, const ConvParams& problem);

}  // namespace ckt::conv_detail::direct
