// A tile in registers, spread over all the threads of a block.
#pragma once

#include "matrix_view.hpp"

namespace tutorial {

// Neighbouring threads hold neighbouring vectors of a row, so that a wave reads whole cache lines.
template <int kRows, int kColumns, int kThreads>
struct BlockTile {
  static constexpr int kThreadsPerRow = kColumns / kVector;
  static constexpr int kRowsAtOnce = kThreads / kThreadsPerRow;
  static constexpr int kVectors = kRows / kRowsAtOnce;
  static_assert(kThreads % kThreadsPerRow == 0 && kRows % kRowsAtOnce == 0);

  arch::Words<kVectorBytes> vectors[kVectors];

  // Where a thread's i-th vector lies in the tile.
  CKT_INLINE static int row(int thread, int i) { return i * kRowsAtOnce + thread / kThreadsPerRow; }
  CKT_INLINE static int column(int thread) { return thread % kThreadsPerRow * kVector; }

  // What is outside the matrix reads as zero, with no branch: a buffer load checks its own range.
  // This only starts the loads. The wave waits for them where it first uses the vectors.
  CKT_DEVICE void load(const MatrixView<Half>& from, int first_row, int first_column,
                       int thread = arch::thread_index()) {
    constexpr uint32_t kOutside = 1u << 31;
    const uint32_t row_bytes = from.pitch * sizeof(Half);
    first_row = smaller(first_row, from.rows);
    const uint32_t rows = smaller(from.rows - first_row, int{kRows});
    const arch::Buffer buffer{from.row(first_row), rows * row_bytes};

    const int own_column = first_column + column(thread);
    const uint32_t in_row = own_column < from.pitch ? own_column * 2u : kOutside;
    CKT_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      vectors[i] = arch::buffer_load(buffer, row(thread, i) * row_bytes + in_row);
    }
  }

  CKT_DEVICE void store(const MatrixView<Half>& to, int first_row, int first_column) const {
    const int thread = arch::thread_index();
    const int own_column = first_column + column(thread);
    CKT_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const int own_row = first_row + row(thread, i);
      if (own_row >= to.rows || own_column >= to.pitch) continue;
      auto* address = reinterpret_cast<arch::Words<kVectorBytes>*>(to.row(own_row) + own_column);
      arch::global_store(address, vectors[i]);
    }
  }

  template <class LdsTile>
  CKT_DEVICE void write_to(const LdsTile& tile) const {
    const int thread = arch::thread_index();
    CKT_UNROLL
    for (int i = 0; i < kVectors; ++i) tile.write(row(thread, i), column(thread), vectors[i]);
  }
};

// A buffer's offsets have 32 bits. With this pitch, 256 rows end where kOutside begins.
inline constexpr int kMaxPitch = 1 << 22;

}  // namespace tutorial
