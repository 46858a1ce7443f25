// The plans of the `direct` kernels for a given tile, and what each gives a block to do.
#pragma once

#include "narrow_layer.hpp"

namespace ckt::conv_detail::direct {

// Of one block. Instructions are a wave's, as counted in the code for sm_90a.
struct Work {
  double instructions = 0;
  double longest_wave = 0;  // Its instructions.
  double lds_bytes = 0;
  double matrix_flops = 0;
  double cache_bytes = 0;
  double round_trips = 0;         // To memory, one after another.
  double hidden_round_trips = 0;  // Made during the tile before.
};

struct Outline {
  bool fits = true;  // LDS, and the kernel's integers.
  // Of a kernel that fetches ahead: its windows are one batch, and no padding was found wanting.
  bool runs_smoothly = true;
  uint32_t lds_bytes = 0;
  uint32_t jobs = 1, workers = 1, tiles = 1;
  Work tile;
  double setup_round_trips = 0;
  double partial_bytes = 0;
};

template <class Plan>
struct Planned : Outline {
  Plan plan = {};
};

// The positions that tiles must cover.
narrow::Place positions_of(const Layer& layer);

// `blocks` is what the chip holds at once.
Planned<narrow::DepthwisePlan> plan_depthwise(const Layer& layer, narrow::Place tile, int blocks);
Planned<narrow::GroupedPlan> plan_grouped(const Layer& layer, narrow::Place tile, int blocks);
Planned<narrow::DepthwiseWeightPlan> plan_depthwise_weight(const Layer& layer, narrow::Place tile,
                                                           int blocks);
Planned<narrow::GroupedWeightPlan> plan_grouped_weight(const Layer& layer, narrow::Place tile,
                                                       int blocks);
// It has one size of tile.
Planned<narrow::StemDataPlan> plan_stem_data(const Layer& layer, narrow::Place, int blocks);

}  // namespace ckt::conv_detail::direct
