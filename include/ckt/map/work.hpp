// A GPU worker's walk through its items. It is the same in all lanes of a block.
#pragma once
#include "ckt/arch/arch.hpp"
#include "ckt/map/gemm_plan.hpp"

namespace ckt::map {

// One output tile and a range of its depth.
struct WorkItem {
  const Problem* problem;
  BatchIndex batch;
  int64_t row;
  int64_t row_end;  // Of the matrix, or of the group.
  int64_t column;
  int64_t k_begin;  // A multiple of tile_k.
  int64_t k_end;
  uint32_t slot;  // For the partial sums, or Piece::kWhole.

  CKT_DEVICE bool is_partial() const { return slot != Piece::kWhole; }
};

// The whole of one of the partition's tiles.
CKT_DEVICE WorkItem whole_tile(const GemmPlan& plan, uint32_t index) {
  index += plan.first_tile;
  const uint32_t matrix = plan.tiles_per_matrix.quotient(index);
  const Tile tile = plan.order.tile(index - matrix * plan.tiles_per_matrix.divisor);
  const uint32_t outer = plan.inner_batch.quotient(matrix);
  return {.problem = &plan.problem,
          .batch = {outer, matrix - outer * plan.inner_batch.divisor},
          .row = int64_t{tile.row} * plan.tile_m,
          .row_end = plan.problem.m,
          .column = int64_t{tile.column} * plan.tile_n,
          .k_begin = 0,
          .k_end = plan.problem.k,
          .slot = Piece::kWhole};
}

// kTileM and kTileN are the plan's.
template <int kTileM, int kTileN, bool kMayHaveGroups = true>
class WorkCursor {
 public:
  CKT_DEVICE WorkCursor(const GemmPlan& plan, uint32_t worker) : plan_(plan), unit_(worker) {}

  // False once there is none left.
  CKT_DEVICE bool next(WorkItem& item) { return find<true>(item); }

  // The item that next() will give, at little cost. A kernel can thus let go of it during its main
  // loop. Whole waves call this.
  CKT_DEVICE bool peek(WorkItem& item) {
    const bool found = find<false>(item);
    unit_ = arch::uniform(unit_);  // Or nvcc would see that the two agree, and keep the first.
    return arch::uniform(found);
  }

 private:
  static constexpr uint32_t kBandRows = 8;

  template <bool kMovesOn>
  CKT_DEVICE bool find(WorkItem& item) {
    const GemmPlan& plan = arch::afresh(plan_);
    if constexpr (!kMayHaveGroups) return find_in_partition<kMovesOn>(plan, item);
    return CKT_RARELY(plan.groups.count) ? find_in_groups<kMovesOn>(plan, item)
                                         : find_in_partition<kMovesOn>(plan, item);
  }

  template <bool kMovesOn>
  CKT_DEVICE bool find_in_partition(const GemmPlan& plan, WorkItem& item) {
    const Partition& partition = plan.partition;
    if (unit_ >= partition.units()) return false;
    Piece piece;
    const bool goes_on = partition.piece_of(unit_, place_, piece);
    if (kMovesOn) {
      place_ = goes_on ? place_ + 1 : 0;
      unit_ += goes_on ? 0 : plan.workers;
    }
    item = whole_tile(plan, piece.tile);
    item.k_begin = int64_t{piece.begin} * plan.tile_k;
    item.k_end = smaller(int64_t{piece.end} * plan.tile_k, item.k_end);
    const bool pools = plan.partials.reduction == Reduction::atomic && piece.slot != Piece::kWhole;
    item.slot = pools ? piece.tile - partition.whole_tiles : piece.slot;
    return true;
  }

  // Whatever the offsets hold, groups lie inside the matrix and apart.
  CKT_DEVICE uint32_t boundary(const GemmPlan& plan, uint32_t index) const {
    const int32_t given =
        arch::uniform_load(plan.groups.offsets + index * plan.groups.offsets_stride);
    return smaller<uint32_t>(larger<int32_t>(given, floor_), plan.problem.m);
  }

  // Here `unit_` counts from the first tile of group `place_`.
  template <bool kMovesOn>
  CKT_DEVICE bool find_in_groups(const GemmPlan& plan, WorkItem& item) {
    const Groups& groups = plan.groups;
    CKT_KEEP_ROLLED
    for (; place_ < groups.count; ++place_) {
      const Problem* problem = &plan.problem;
      int64_t end;
      if (groups.list) {
        problem = arch::as_constant(&groups.list[place_].problem);
        end = problem->m;
      } else {
        if (place_ == 0) floor_ = boundary(plan, 0);
        end = boundary(plan, place_ + 1);
      }
      const auto rows = static_cast<uint32_t>(ceil_div<uint64_t>(end - floor_, kTileM));
      const auto columns = static_cast<uint32_t>(ceil_div<uint64_t>(problem->n, kTileN));
      if (unit_ < rows * columns) {
        const uint32_t top = unit_ / (kBandRows * columns) * kBandRows;
        const uint32_t in_band = unit_ - top * columns;
        const uint32_t band_rows = smaller(rows - top, uint32_t{kBandRows});
        const uint32_t column = in_band / band_rows;
        item = {.problem = problem,
                .batch = {groups.list ? 0 : place_, 0},
                .row = floor_ + int64_t{top + in_band - column * band_rows} * kTileM,
                .row_end = end,
                .column = int64_t{column} * kTileN,
                .k_begin = 0,
                .k_end = problem->k,
                .slot = Piece::kWhole};
        if (kMovesOn) unit_ += plan.workers;
        return true;
      }
      unit_ -= rows * columns;
      if (!groups.list) floor_ = static_cast<uint32_t>(end);
    }
    return false;
  }

  const GemmPlan& plan_;
  uint32_t unit_;
  uint32_t place_ = 0;  // The unit's next piece, or the group.
  uint32_t floor_ = 0;  // The group's first row.
};

}  // namespace ckt::map
