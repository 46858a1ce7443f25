// Moves rows between attention's tensors and matrices of words. Strides, types and pages end here.
#pragma once

#include "ckt/cpu/attention/product.hpp"
#include "ckt/cpu/attention/tasks.hpp"
#include "ckt/cpu/support.hpp"

namespace ckt::cpu::CKT_CPU_ISA::attention {

// Rows that become one vector of words when they are transposed.
inline constexpr int kGroupRows = kLanes * kPerOperandWord;
static_assert(kSplitKeyUnit % kGroupRows == 0 && kForwardRowUnit % kTileColumns == 0);

// A head's columns in whole tiles, and its words in whole vectors.
CKT_INLINE int width_of(int size) { return round_up(size, kTileColumns); }
CKT_INLINE int pitch_of(int size) { return round_up(ceil_div(size, kPerOperandWord), kLanes); }

CKT_INLINE map::Span common(map::Span a, map::Span b) {
  return {larger(a.begin, b.begin), smaller(a.end, b.end)};
}

// `unit` is a power of two.
CKT_INLINE map::Span widened(map::Span span, int unit) {
  return span.is_empty() ? map::Span{0, 0}
                         : map::Span{span.begin & -unit, (span.end + unit - 1) & -unit};
}

CKT_INLINE Matrix part_of(const Matrix& matrix, int64_t row, int64_t column = 0) {
  return {matrix.at(row, column), matrix.stride};
}

// Hands out a task's memory. A first round, from no address, finds how much it needs.
class Carver {
 public:
  CKT_INLINE explicit Carver(float* memory = nullptr)
      : memory_(reinterpret_cast<uintptr_t>(memory)) {}

  template <class T = float>
  CKT_INLINE T* take(int64_t count) {
    const uintptr_t address = memory_ + bytes_;
    bytes_ += round_up<int64_t>(count * sizeof(T), kCacheLineBytes);
    return reinterpret_cast<T*>(address);
  }
  CKT_INLINE Matrix matrix(int64_t rows, int64_t stride) { return {take(rows * stride), stride}; }
  CKT_INLINE int64_t floats() const { return bytes_ / sizeof(float); }

 private:
  uintptr_t memory_;
  int64_t bytes_ = 0;
};

CKT_INLINE void clear(const Matrix& matrix, int64_t rows) {
  if (rows > 0) __builtin_memset(matrix.data, 0, rows * matrix.stride * sizeof(float));
}

CKT_INLINE char* address_of(const TensorRef& tensor, int64_t entry, int64_t head, int64_t row) {
  const int64_t offset =
      entry * tensor.entry_stride + head * tensor.head_stride + row * tensor.row_stride;
  return static_cast<char*>(tensor.data) + offset * size_of(tensor.dtype);
}

// Of q, or of a tensor like it.
CKT_INLINE char* address_of(const TensorRef& tensor, const AttentionTask& task, int query,
                            int head) {
  return address_of(tensor, task.sequence.q.entry, head, task.sequence.q.first + query);
}

CKT_INLINE Operand lines_at(const char* first, const TensorRef& tensor, int64_t line_stride,
                            int lines, int size) {
  return {first, line_stride,  tensor.column_stride, lines,
          size,  tensor.dtype, size_of(tensor.dtype)};
}

__attribute__((noinline)) inline void read_lines(const Operand& lines, const Matrix& target) {
  const auto read = [&]<class T>(T) {
    if (lines.runs_along_depth()) return copy_runs(Runs<T, true>{Words<T>(lines)}, target);
    transpose_runs(Runs<T, false>{Words<T>(lines)}, target);
  };
  if (lines.dtype == DType::fp8) return read(OcpByte{});
  if constexpr (kHasPairs) {
    read(BFloat16{});
  } else {
    with_type(lines.dtype, read);
  }
}

// Calls action(rows before, lines) for each run of these rows that has one stride.
template <class Action>
CKT_INLINE void for_each_run(const TensorRef& tensor, int size, const AttentionTask& task,
                             int64_t first, int count, const Action& action) {
  const bool is_one_head = task.heads == 1;
  int query = static_cast<int>(first / task.heads), head = static_cast<int>(first % task.heads);
  for (int row = 0; row < count; ++query, head = 0) {
    const int lines = is_one_head ? count : smaller(count - row, task.heads - head);
    action(row, lines_at(address_of(tensor, task, query, task.first_head + head), tensor,
                         is_one_head ? tensor.row_stride : tensor.head_stride, lines, size));
    row += lines;
  }
}

// `count` rows of q or dout. Those past the task's end are zeros.
inline void read_rows(const TensorRef& tensor, int size, const AttentionTask& task, int64_t first,
                      int count, const Matrix& target) {
  const int present = static_cast<int>(smaller<int64_t>(count, task.end_row - first));
  for_each_run(tensor, size, task, first, present,
               [&](int row, const Operand& lines) { read_lines(lines, part_of(target, row)); });
  clear(part_of(target, present), count - present);
}

CKT_INLINE void add_lines(FetchList& fetches, const Operand& lines) {
  if (lines.depth_stride != 1) return;
  fetches.add(lines.data, lines.line_stride * lines.size, static_cast<int>(lines.lines),
              static_cast<int>(lines.depth * lines.size));
}

inline void fetch_rows(FetchList& fetches, const TensorRef& tensor, int size,
                       const AttentionTask& task, int64_t first, int count) {
  for_each_run(tensor, size, task, first,
               static_cast<int>(smaller<int64_t>(count, task.end_row - first)),
               [&](int, const Operand& lines) { add_lines(fetches, lines); });
}

// Calls action(first key, keys, entry, row) for each run of these keys that lies in one entry.
template <class Action>
CKT_INLINE void for_each_run(const AttentionTask& task, map::Span keys, const Action& action) {
  const AttentionParams& problem = *task.problem;
  const map::Rows& rows = task.sequence.k;
  const bool is_paged = problem.has_cache && problem.cache.pages.data;
  for (int key = keys.begin; key < keys.end;) {
    int64_t entry = rows.entry;
    int row = rows.first + key, count = keys.end - key;
    if (is_paged) {
      entry = map::clamped(map::entry_of_page(problem.cache, rows.entry, key / problem.keys),
                           problem.cache.entries - 1);
      row = key % problem.keys;
      count = smaller(count, problem.keys - row);
    }
    action(key, count, entry, row);
    key += count;
  }
}

// Rows of k or v. Those that no query of the sequence sees may hold anything, so they are zeros.
inline void read_keys(const TensorRef& tensor, int size, const AttentionTask& task, map::Span keys,
                      const Matrix& target) {
  const map::Band& band = task.sequence.band;
  const map::Span seen = common(keys, band.keys_of(map::Span{0, band.queries}));
  if (seen.is_empty()) return clear(target, keys.end - keys.begin);
  clear(target, seen.begin - keys.begin);
  for_each_run(task, seen, [&](int key, int count, int64_t entry, int row) {
    const char* const first = address_of(tensor, entry, task.kv_head, row);
    read_lines(lines_at(first, tensor, tensor.row_stride, count, size),
               part_of(target, key - keys.begin));
  });
  clear(part_of(target, seen.end - keys.begin), keys.end - seen.end);
}

inline void fetch_keys(FetchList& fetches, const AttentionTask& task, map::Span keys) {
  const AttentionParams& problem = *task.problem;
  for_each_run(task, keys, [&](int, int count, int64_t entry, int row) {
    const auto add = [&](const TensorRef& tensor, int size) {
      const char* const first = address_of(tensor, entry, task.kv_head, row);
      add_lines(fetches, lines_at(first, tensor, tensor.row_stride, count, size));
    };
    add(problem.k, problem.head_size);
    add(problem.v, problem.v_head_size);
  });
}

// Works in whole blocks of kLanes x kLanes.
__attribute__((noinline)) inline void transpose_words(const Matrix source, int rows, int words,
                                                      const Matrix target) {
  for (int row = 0; row < rows; row += kLanes) {
    for (int word = 0; word < words; word += kLanes) {
      Vector block[kLanes];
      const float* from = source.at(row, word);
      CKT_CPU_UNROLL
      for (int i = 0; i < kLanes; ++i, from += source.stride) block[i] = load(from);
      transpose(block);
      float* to = target.at(word, row);
      CKT_CPU_UNROLL
      for (int i = 0; i < kLanes; ++i, to += target.stride) store(to, block[i]);
    }
  }
}

template <int kHalf, int... kShort>
CKT_INLINE Vector alternate_shorts(Vector a, Vector b, std::integer_sequence<int, kShort...>) {
  return Vector(__builtin_shufflevector(
      Shorts(a), Shorts(b), (kHalf * kLanes + kShort / 2 + kShort % 2 * 2 * kLanes)...));
}

// Makes the rows a product's depth: a word then holds one column of each of its rows.
inline void stack_rows(const Matrix source, int rows, int size, const Matrix target) {
  const int words = pitch_of(size);
  for (int row = 0; row < rows / kPerOperandWord; ++row) {
    for (int word = 0; word < words; word += kLanes) {
      if constexpr (kHasPairs) {
        const Vector a = load(source.at(2 * row, word)), b = load(source.at(2 * row + 1, word));
        store(target.at(row, 2 * word), alternate_shorts<0>(a, b, kEachShort));
        store(target.at(row, 2 * word + kLanes), alternate_shorts<1>(a, b, kEachShort));
      } else {
        store(target.at(row, word), load(source.at(row, word)));
      }
    }
    for (int column = words * kPerOperandWord; column < width_of(size); column += kLanes) {
      store(target.at(row, column), Vector{});
    }
  }
}

// Turns kGroupRows rows into one vector of words in each of `size` rows.
CKT_INLINE void transpose_group(const Matrix& source, int size, const Matrix& target) {
  if constexpr (kHasPairs) {
    alignas(kCacheLineBytes) float stacked[kLanes * kMaxHeadSize];
    stack_rows(source, kGroupRows, size, {stacked, width_of(size)});
    transpose_words({stacked, width_of(size)}, kLanes, size, target);
  } else {
    transpose_words(source, kLanes, size, target);
  }
}

// Each row of `sums`, which is padded to whole vectors, is multiplied by its factor.
__attribute__((noinline)) inline void write_rows(const TensorRef& tensor, char* const* rows,
                                                 int count, int size, const Matrix sums,
                                                 const float* factors) {
  const int64_t stride = tensor.column_stride;
  const int dense = stride == 1 ? size & -kLanes : 0;
  with_type(tensor.dtype, [&]<class T>(T) {
    for (int i = 0; i < count; ++i) {
      T* const row = reinterpret_cast<T*>(rows[i]);
      const float* const from = sums.at(i, 0);
      const Vector factor = broadcast(factors[i]);
      int column = 0;
      for (; column < dense; column += kLanes) store(row + column, load(from + column) * factor);
      for (; column < size; column += kLanes) {
        scatter(row + column * stride, stride, size - column, load(from + column) * factor);
      }
    }
  });
}

}  // namespace ckt::cpu::CKT_CPU_ISA::attention
