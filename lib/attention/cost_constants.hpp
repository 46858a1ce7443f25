// The constants of attention's cost model on a GPU. Those of `tma` follow an H100's times; the
// others are assumptions.
#pragma once

namespace ckt::attention_detail {

// A step is one block of keys, or of queries, against a block's tile. Rates are per compute unit.
struct PipelineCosts {
  // The share of the matrix unit's peak rate that products reach.
  double efficiency;
  // Through the softmax, and further through a kernel's score terms where a problem has them.
  double scores_per_clock;
  double terms_per_clock;
  // The cost of a step in a kernel with score terms, against one without.
  double terms_kernel_cost;
  // The share of the shorter of two activities that does not hide under the longer. For `tma`,
  // the softmax's is divided among the warpgroups that take turns.
  double exposed_softmax;
  double exposed_loads;
  double exposed_memory;
  // Each of wave_m waves, or warpgroups, reads all of a step's operands.
  double lds_bytes_per_clock;
  // Latencies, which the blocks that share a unit hide for one another.
  double step_clocks;
  double item_clocks;
  // Of a step's loads, divided by the steps that a block has in flight.
  double load_latency_clocks;
  // The share of memory's peak rate that the chip reaches, and the most that one unit can draw.
  double memory_efficiency;
  double memory_bytes_per_clock;
  // Products per score in the backward pass: for a tile of keys, and for a tile of queries.
  double key_products;
  double query_products;
  // The cost of a deterministic backward pass, against one that need not be.
  double deterministic_cost;
};

inline constexpr PipelineCosts kQrCosts = {.efficiency = 0.6,
                                           .scores_per_clock = 10,
                                           .terms_per_clock = 5,
                                           .terms_kernel_cost = 1.05,
                                           .exposed_softmax = 0.6,
                                           .exposed_loads = 0.5,
                                           .exposed_memory = 0.2,
                                           .lds_bytes_per_clock = 128,
                                           .step_clocks = 150,
                                           .item_clocks = 3000,
                                           .load_latency_clocks = 1200,
                                           .memory_efficiency = 0.8,
                                           .memory_bytes_per_clock = 24,
                                           .key_products = 4,
                                           .query_products = 3,
                                           .deterministic_cost = 1};

inline constexpr PipelineCosts kTmaCosts = {.efficiency = 0.9,
                                            .scores_per_clock = 14,
                                            .terms_per_clock = 5,
                                            .terms_kernel_cost = 1.3,
                                            .exposed_softmax = 1.1,
                                            .exposed_loads = 0.05,
                                            .exposed_memory = 0.1,
                                            .lds_bytes_per_clock = 256,
                                            .step_clocks = 50,
                                            .item_clocks = 1500,
                                            .load_latency_clocks = 600,
                                            .memory_efficiency = 0.9,
                                            .memory_bytes_per_clock = 15,
                                            .key_products = 5,
                                            .query_products = 0,
                                            .deterministic_cost = 1.05};

inline constexpr double kStartSeconds = 6e-6;
// Of a copy, an append, or the row statistics.
inline constexpr double kHelperSeconds = 3e-6;
inline constexpr double kMergeSeconds = 2.2e-6;
// Writing a byte of split states and reading it back, against one pass over memory.
inline constexpr double kStatePasses = 1.3;
// Over the padding of dq's sums, which is written and read back. The steps' costs cover the rest.
inline constexpr double kDqSumPasses = 2;
// Splits take workspace and a launch, so more of them must gain more than noise.
inline constexpr double kSplitMargin = 0.97;
// Items of unlike lengths end within about this share of one item of each other.
inline constexpr double kUnevenTail = 0.3;
// Loads from a cache without vector rows, against those in vectors.
inline constexpr double kElementLoadCost = 8;

// The keys and values that one section of a grid may keep in L2: of one AMD die, and of NVIDIA's.
inline constexpr double kDieSectionBytes = 4 << 20;
inline constexpr double kCudaSectionBytes = 10 << 20;
// What a turn at dq takes to pass from one tma block to the next, in steps of the backward loop.
inline constexpr double kStepsPerTurn = 1.4;
// At head size 256, where the additions keep L2 busy.
inline constexpr double kStepsPerWideTurn = 3.5;
// How much of the pass its blocks may wait for their first turns.
inline constexpr double kLagShareOfPass = 0.01;
// With fewer at work on one line, its q, dout and dq leave L2 before the next ones come.
inline constexpr int kLeastBlocksOnLine = 4;

}  // namespace ckt::attention_detail
