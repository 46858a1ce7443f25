// Estimates a kernel's time, well enough to rank kernels, and chooses its pack and its splits.
#pragma once

#include "candidate.hpp"
#include "ckt/host/machine.hpp"
#include "lengths.hpp"

namespace ckt::attention_detail {

// What the grids' item numbers can count.
inline constexpr int64_t kMaxItems = (int64_t{1} << 31) - 1;

// The tiles of one line of a grid over a tensor with `rows` rows.
int64_t tiles_of_line(const AttentionParams& problem, int32_t rows, int positions);

// The query heads that share a forward tile: the divisor of the group that leaves the fewest tiles.
int pack_of(const Candidate& kernel, const Request& request, const Lengths& lengths);

// The parts into which a schedule cuts each tile's keys.
inline int splits_of(const Schedule& schedule) {
  return schedule.kind == Schedule::Kind::split_k ? schedule.splits : 1;
}

// The fp32 values that a split leaves for each row, beside its two statistics.
inline int state_pitch(const AttentionParams& p) { return round_up(p.v_head_size, 16); }

// Of the products over whole tiles.
double tile_flops(const Candidate& kernel, const Request& request, const Lengths& lengths);

// The inputs that a GPU kernel reads from padded copies.
struct Copies {
  explicit Copies(const Request& request);

  int count = 0;
  double bytes = 0;  // That are moved, counting the waste of strided reads.
};

// One request on one machine.
class CostModel {
 public:
  CostModel(const Machine& machine, const Request& request);

  // The kernel fits. `wanted` is automatic, data_parallel, or, but for the backward pass, split_k.
  // It cannot serve if one sequence has more than kMaxItems items.
  Estimate estimate(const Candidate& kernel, const Schedule& wanted) const;

  const Lengths& lengths() const { return lengths_; }

 private:
  Estimate forward(const Candidate& kernel, const Schedule& wanted) const;
  Estimate backward(const Candidate& kernel) const;

  const Machine& machine_;
  const Request& request_;
  Lengths lengths_;
  // Of the call's start, and of the kernels that come before the main one.
  double preparation_seconds_ = 0;
  double load_cost_ = 1;
};

}  // namespace ckt::attention_detail
