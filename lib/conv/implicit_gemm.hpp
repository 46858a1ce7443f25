// A convolution as the GEMM of map/conv_plan.hpp.
#pragma once

#include "ckt/host/tile_costs.hpp"
#include "ckt/map/conv_plan.hpp"
#include "cost_constants.hpp"
#include "placement.hpp"

namespace ckt::conv_detail {

const GatherCosts& costs_of(const Candidate& kernel);

// Of a forward problem, for the matrix of each group.
void set_bias_and_activation(Epilogue& epilogue, const ConvParams& problem);

// One launch's GEMM for each group and phase.
struct ImplicitGemm {
  // `part` is placed, cut and collapsed, and within the limits that `size_refusal` checks.
  ImplicitGemm(const Candidate& kernel, const ConvParams& part);

  map::ConvGeometry geometry;
  // `k` is the deepest phase's.
  GemmParams gemm;
  double tiles;
  tiled::Shape shape;
};

// Why the kernel cannot count the problem's work, or null.
const char* size_refusal(const Candidate& kernel, const ConvParams& problem);

// What runs where `wanted` is asked for. `is_summed`: the part is one of backward weight's several.
Schedule allowed_schedule(const Candidate& kernel, const ImplicitGemm& part, const Schedule& wanted,
                          bool is_summed);

}  // namespace ckt::conv_detail
