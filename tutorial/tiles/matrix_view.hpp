// What the host and a kernel tell each other.
#pragma once

#include "ckt/arch/arch.hpp"

namespace tutorial {

using namespace ckt;

// The fp16 elements of a vector: the 16 bytes that a lane can move with one instruction.
inline constexpr int kVector = kVectorBytes / sizeof(Half);

// A matrix in global memory. The host pads each row with zeros to whole vectors, so that every
// vector is aligned, and is either all inside the row's pitch or all outside.
template <class T>
struct MatrixView {
  T* data;
  int rows;
  int columns;
  int pitch;  // Elements from one row to the next.

  CKT_INLINE T* row(int64_t index) const { return data + index * pitch; }
  // The matrices of a batch lie one after the other.
  CKT_INLINE MatrixView in_batch(int index) const {
    return {row(int64_t{index} * rows), rows, columns, pitch};
  }
};

// What the host must know to launch a kernel. It is the same on every target.
struct BlockShape {
  int threads;
  int lds_bytes;
  int tile_rows;  // A block's part of the work.
  int tile_columns;
};

// The compiler limits a kernel's registers so that this many blocks fit a compute unit. Two blocks
// of narrow waves would leave each lane too few.
inline constexpr int kBlocksPerUnit = arch::kWaveSize == 64 ? 2 : 1;

}  // namespace tutorial
