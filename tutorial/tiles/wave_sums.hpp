// A tile of fp32 sums in registers, spread over one wave's lanes as its matrix unit wants them.
#pragma once

#include "ckt/wave/attention/store.hpp"
#include "matrix_view.hpp"

namespace tutorial {

// A matrix instruction gives a square of sums: a fragment. Only CDNA has a choice of sides.
#ifdef CKT_CDNA
inline constexpr bool kIsCdna = true;
#else
inline constexpr bool kIsCdna = false;
#endif

// wave::Sums is an array of fragments, and wave::LaneLayout says which lane holds which sum.
template <int kSide, int kRows, int kColumns>
using WaveSums = wave::Sums<wave::LaneLayout<Half, kSide>, kRows, kColumns>;

CKT_DEVICE wave::Lane this_lane() {
  const int thread = arch::thread_index();
  return {thread, thread % arch::kWaveSize, arch::wave_index()};
}

// Rounds the sums to fp16, and stores those that are inside the matrix.
template <class Sums>
CKT_DEVICE void store(const wave::Lane& lane, const Sums& sums, const MatrixView<Half>& to,
                      int first_row, int first_column) {
  CKT_UNROLL
  for (int own = 0; own < Sums::kOwnRows; ++own) {
    const int row = first_row + Sums::Layout::row(lane.index, own);
    if (row >= to.rows) continue;
    wave::store_dense_row(lane, sums, own, to.row(row) + first_column, to.pitch - first_column);
  }
}

}  // namespace tutorial
