// Fetches what will be copied next into the level-2 cache, a few lines at a time, during products.
// GEMM's lookahead has one operand. A box has one for each of its lines.
#pragma once

#include "ckt/cpu/operand.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {

class Fetches {
 public:
  Fetches() {}

  CKT_INLINE void clear() { count_ = next_ = lines_ = lines_per_call_ = 0; }

  // It is left out if there is no room, or if its elements lie far apart.
  __attribute__((noinline)) void add(const Operand& operand) {
    constexpr int64_t kMostStride = 64;
    const bool along_depth = operand.runs_along_depth();
    const int64_t step = along_depth ? operand.depth_stride : operand.line_stride;
    const int64_t length = along_depth ? operand.depth : operand.lines;
    if (count_ == kCapacity || length == 0 || step < 0 || step * operand.size > kMostStride) return;
    Rows rows = {reinterpret_cast<uintptr_t>(operand.data),
                 (along_depth ? operand.line_stride : operand.depth_stride) * operand.size,
                 ((length - 1) * step + 1) * operand.size,
                 along_depth ? operand.lines : operand.depth};
    if (rows.stride >= 0 && rows.stride < rows.bytes + kCacheLineBytes) {
      rows.bytes += (rows.count - 1) * rows.stride;
      rows.count = 1;
    }
    lines_ += rows.count * (ceil_div(rows.bytes, kCacheLineBytes) +
                            ((rows.first | rows.stride) % kCacheLineBytes != 0));
    list_[count_++] = rows;
  }

  // Spreads all that was added over so many calls of advance().
  CKT_INLINE void spread_over(int64_t calls) {
    lines_per_call_ = ceil_div(lines_, larger<int64_t>(calls, 1));
    line_ = end_ = 0;
  }

  CKT_INLINE void advance() {
    uintptr_t line = line_;
#pragma GCC unroll 1
    for (int64_t left = lines_per_call_; left > 0; --left, line += kCacheLineBytes) {
      if (line >= end_) {
        if (next_ == count_) {
          lines_per_call_ = 0;
          return;
        }
        Rows& rows = list_[next_];
        line = rows.first & -uintptr_t{kCacheLineBytes};
        end_ = rows.first + rows.bytes;
        rows.first += rows.stride;
        next_ += --rows.count == 0;
      }
      __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
    }
    line_ = line;
  }

 private:
  static constexpr int kCapacity = 128;

  struct Rows {
    uintptr_t first;
    int64_t stride;
    int64_t bytes;
    int64_t count;
  };

  uintptr_t line_ = 0;
  uintptr_t end_ = 0;
  int64_t lines_per_call_ = 0;
  int64_t lines_ = 0;
  int count_ = 0;
  int next_ = 0;
  Rows list_[kCapacity];
};

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
