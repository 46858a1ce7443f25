// For kernels that go by rows, not by tiles, and that read a tensor's type at run time.
#pragma once

#include "ckt/map/sequences.hpp"
#include "ckt/wave/elementwise.hpp"

namespace ckt::wave {

// The sequence that has this row of this entry: `sequences` for packed padding. If the boundaries
// are out of order it is one that starts no later, but may end earlier.
CKT_DEVICE int64_t sequence_with_row(const IndexRef& starts, int64_t sequences, int32_t rows,
                                     int64_t entry, int32_t row) {
  if (!starts.data) return entry;
  int64_t first = 0;
  CKT_KEEP_ROLLED
  for (int64_t last = sequences; first < last;) {
    const int64_t middle = last - ((last - first) >> 1);
    if (map::packed_start(starts, middle, sequences, rows) <= row) {
      first = middle;
    } else {
      last = middle - 1;
    }
  }
  return first;
}

// The sequence by which a query's sink goes. Finding it costs nothing if all have the same.
CKT_DEVICE int64_t sequence_of_sink(const AttentionParams& p, int64_t entry, int32_t row) {
  if (p.sinks.sequence_stride == 0) return 0;
  return smaller(sequence_with_row(p.query_starts, p.sequences, p.queries, entry, row),
                 p.sequences - 1);
}

// Calls action(T{}) for fp32, fp16 or bf16.
template <class Action>
CKT_DEVICE auto with_wide_type(DType dtype, Action action) {
  if (dtype == DType::fp32) return action(float{});
  return dtype == DType::fp16 ? action(Half{}) : action(BFloat16{});
}

// Whether N elements from `first` on can be moved as a vector.
template <int N, class T>
CKT_DEVICE bool is_vector(const T* first, int64_t stride, int count) {
  constexpr int kAlignment = smaller<int>(N * sizeof(T), kVectorBytes);
  return count >= N && stride == 1 && reinterpret_cast<uintptr_t>(first) % kAlignment == 0;
}

}  // namespace ckt::wave
