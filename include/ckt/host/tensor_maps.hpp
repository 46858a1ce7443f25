// What Hopper's GEMM needs beyond the plan, whichever family launches it.
#pragma once

#include "ckt/host/copies.hpp"
#include "ckt/host/tiling.hpp"
#include "ckt/map/gemm_plan.hpp"

namespace ckt::tiled {

// How many of A's lines a stage holds, if all stages are to be alike and A has at most `m` rows.
int lines_of_a_per_stage(const Tiling& kernel, int64_t m);

// These take the lines that the kernel reads: the operand's, or those of its copy.
TensorMap map_of_a(Gpu& gpu, const Tiling& kernel, const Lines& a, int lines_per_stage);
TensorMap map_of_b(Gpu& gpu, const Tiling& kernel, const Lines& b);

// Sets `stops_at_edges` and its maps, if A or B ends within a tile. Not for groups.
void stop_at_edges(Gpu& gpu, const Tiling& kernel, const Lines& a, const Lines& b,
                   map::TmaGemmPlan& params);

// Sets `problem.store`, and gives the result's map if that way needs one.
TensorMap choose_store(Gpu& gpu, const Tiling& kernel, map::Problem& problem, const Lines& out,
                       bool has_offsets = false);

// Whether so many bytes, read once, should leave L2 first. That spares a fixed time, and costs
// about 3% of the memory's rate.
inline bool is_short_stream(double bytes) { return bytes <= 200 << 20; }

// Sets `reads_a_once` and `reads_b_once`. Blocks that read a line at the same time count as one.
void choose_cache_policies(const Tiling& kernel, map::TmaGemmPlan& params);

// Sets `tensor_scales` and `stores_plainly`.
void shorten_epilogue(map::TmaGemmPlan& params);

}  // namespace ckt::tiled
