// Rows that are fetched into the level-2 cache during products, a few at a time. Unlike GEMM's
// lookahead it takes rows from anywhere, as pages and groups of heads need.
#pragma once

#include "ckt/cpu/isa.hpp"

namespace ckt::cpu::CKT_CPU_ISA::attention {

// Any address will do.
CKT_INLINE void fetch_bytes(const char* first, int bytes) {
  const uintptr_t end = reinterpret_cast<uintptr_t>(first) + bytes;
#pragma GCC unroll 1
  for (uintptr_t line = reinterpret_cast<uintptr_t>(first) & -uintptr_t{kCacheLineBytes};
       line < end; line += kCacheLineBytes) {
    __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
  }
}

class FetchList {
 public:
  CKT_INLINE void clear() { count_ = next_ = 0; }

  // What there is no room for is left out.
  CKT_INLINE void add(const char* first, int64_t stride, int rows, int bytes) {
    rows = smaller(rows, kCapacity - count_);
#pragma GCC unroll 1
    for (int i = 0; i < rows; ++i) rows_[count_ + i] = {first + i * stride, bytes};
    count_ += rows;
  }

  CKT_INLINE void spread_over(int calls) { rows_per_call_ = ceil_div(count_, larger(calls, 1)); }

  CKT_INLINE void advance() {
    const int end = smaller(next_ + rows_per_call_, count_);
#pragma GCC unroll 1
    for (int i = next_; i < end; ++i) fetch_bytes(rows_[i].first, rows_[i].bytes);
    next_ = end;
  }

 private:
  static constexpr int kCapacity = 256;

  struct Row {
    const char* first;
    int bytes;
  };

  int count_ = 0;
  int next_ = 0;
  int rows_per_call_ = 0;
  Row rows_[kCapacity];
};

}  // namespace ckt::cpu::CKT_CPU_ISA::attention
