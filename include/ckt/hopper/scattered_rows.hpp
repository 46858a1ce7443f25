// A warp's 16 rows of a 16-bit result, each at a place of its own. Eight lanes store a line.
#pragma once

#include "ckt/map/work.hpp"

namespace ckt::hopper {

class ScatteredRows {
  static constexpr int kLanesPerRow = map::kTmaRowBytes / kVectorBytes;
  static constexpr int kRowsAtOnce = arch::kWaveSize / kLanesPerRow;
  static constexpr int kPasses = map::kTmaStoreRows / kRowsAtOnce;

 public:
  // The result has fewer than 2^31 rows.
  CKT_DEVICE ScatteredRows(const map::WorkItem& item, int64_t result_row, int lane)
      : lane_(lane), row_(static_cast<int>(result_row)) {
    const map::Problem& problem = *item.problem;
    const int64_t column = item.column + lane % kLanesPerRow * (kVectorBytes / 2);
    first_ = static_cast<uint16_t*>(problem.out.data) +
             item.batch.outer * problem.out.batch_strides[0] + column;
    pitch_ = problem.out.row_stride;
    columns_ = static_cast<int>(problem.n - column);
  }

  // `vector(row, byte)` gives 16 bytes of the line that starts at this column of the tile.
  template <class Vector>
  CKT_DEVICE void store(int column, Vector vector) const {
    CKT_UNROLL
    for (int pass = 0; pass < kPasses; ++pass) {
      const int own = pass * kRowsAtOnce + lane_ / kLanesPerRow;
      const int row = arch::from_lane(own, row_);
      const arch::Words<16> words = vector(own, lane_ % kLanesPerRow * kVectorBytes);
      if (row >= 0 && column < columns_) {
        arch::global_store(reinterpret_cast<arch::Words<16>*>(first_ + row * pitch_ + column),
                           words);
      }
    }
  }

 private:
  int lane_;
  int row_;
  uint16_t* first_;
  int64_t pitch_;
  int columns_;
};

}  // namespace ckt::hopper
