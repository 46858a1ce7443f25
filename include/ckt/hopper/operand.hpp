// One operand's tile of a stage: how the copy engine fills it, and how wgmma reads it.
#pragma once

#include "ckt/arch/arch.hpp"
#include "ckt/arch/sm90_loads.hpp"
#include "ckt/map/gemm_plan.hpp"

namespace ckt::hopper {

// A tensor map has one entry along a dimension that is broadcast.
CKT_DEVICE arch::BatchCoordinates coordinates_in(const MatrixRef& matrix, map::BatchIndex batch) {
  return {matrix.batch_strides[1] ? batch.inner : 0, matrix.batch_strides[0] ? batch.outer : 0};
}

// kRows of M or N by 128 bytes of depth. If the depth is contiguous, that is kRows swizzled lines.
// If kTransposed, it is panels of 64 rows, each with one line for every depth. The kSharers blocks
// that need the same tile each load a share of the lines and multicast it.
template <class T, int kRows, bool kTransposed, int kSharers>
struct TmaOperand {
  static constexpr int kBytes = kRows * map::kTmaRowBytes;
  static constexpr int kDepth = map::kTmaRowBytes / sizeof(T);
  static constexpr int kPanelBytes = kDepth * map::kTmaRowBytes;
  static_assert(!kTransposed || kRows % kDepth == 0);
  // A wgmma takes 32 bytes of depth.
  static constexpr int kSlices = map::kTmaRowBytes / 32;

  // What arrives if only the first `rows` are loaded.
  CKT_DEVICE static uint32_t bytes_of(int rows) {
    return (kTransposed ? round_up(rows, kDepth) : rows) * map::kTmaRowBytes;
  }

  // Whether they end within this block's box.
  CKT_DEVICE static bool cuts_box(int rows, int rank) {
    return !kTransposed && rows < first_line_of(rank) + kBoxLines;
  }

  CKT_DEVICE static void load(const TensorMap& map, int row, int depth,
                              arch::BatchCoordinates batch, int rank, uint32_t tile,
                              arch::TransactionBarrier barrier, arch::CachePolicy policy,
                              int rows = kRows) {
    const int first_line = first_line_of(rank);
    tile += first_line * map::kTmaRowBytes;
    if constexpr (kTransposed) {
      CKT_UNROLL
      for (int panel = 0; panel < kRows / kDepth; ++panel) {
        if (panel * kDepth >= rows) break;
        arch::tma_load<kSharers>(map, row + panel * kDepth, depth + first_line, batch,
                                 tile + panel * kPanelBytes, barrier, policy);
      }
    } else if (rows == kRows || first_line < rows) {
      arch::tma_load<kSharers>(map, depth, row + first_line, batch, tile, barrier, policy);
    }
  }

  // `first_row` is a multiple of 64, where both layouts agree.
  CKT_DEVICE static uint32_t descriptor(uint32_t tile, int first_row) {
    return arch::matrix_descriptor(tile + first_row * map::kTmaRowBytes, kPanelBytes);
  }

  CKT_DEVICE static uint32_t slice(uint32_t descriptor, int index) {
    return descriptor + index * (kTransposed ? kPanelBytes : map::kTmaRowBytes) / kSlices / 16;
  }

 private:
  static constexpr int kBoxLines = (kTransposed ? kDepth : kRows) / kSharers;

  CKT_DEVICE static int first_line_of(int rank) { return kSharers == 1 ? 0 : rank * kBoxLines; }
};

}  // namespace ckt::hopper
