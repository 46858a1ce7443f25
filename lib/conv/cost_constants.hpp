// What a convolution costs beyond the GEMM that it runs as, whose own constants are in
// planning/tile_costs.cpp. Those of `tma` were checked against an H100's times, and the others are
// assumptions.
#pragma once

namespace ckt::conv_detail {

struct GatherCosts {
  // Against a GEMM's, unless the problem is one: the loads of a step, and all of it.
  double loads;
  double step;
  // Storing the scattered rows of a phase, against adjacent ones.
  double phase_stores;
  // The share of dy that each phase after the first reads from memory again.
  double phase_rereads;
};

inline constexpr GatherCosts kWaveCosts = {
    .loads = 1.1, .step = 1.1, .phase_stores = 1.1, .phase_rereads = 0.5};
inline constexpr GatherCosts kTmaCosts = {
    .loads = 1.0, .step = 1.0, .phase_stores = 1.5, .phase_rereads = 0.0};

// The `rearrange` kernel: its launch, and its share of the memory's rate.
inline constexpr double kCopyLaunchSeconds = 2.5e-6;
inline constexpr double kCopyEfficiency = 0.75;

}  // namespace ckt::conv_detail
