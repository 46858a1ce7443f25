// The forward pass for a few rows, which memory holds back. Keys and values are read once, in
// place, and each is fetched during the arithmetic on the block before it.
#pragma once

#include "ckt/cpu/attention/softmax.hpp"

namespace ckt::cpu::CKT_CPU_ISA::attention {

inline constexpr int kMostDecodeRows = kHasMatrixUnit ? 8 : smaller(kTileColumns, 16);
inline constexpr int kScorePitch = round_up(kMostDecodeRows, kLanes);

// Rows are read so many columns at a time.
inline constexpr int kChunk = 2 * kLanes;

// bf16 comes as its even and its odd columns, and fp8 in the decoder's units: both take half the
// instructions so.
template <class T>
CKT_INLINE TwoVectors read_chunk(const char* row, int column) {
  const T* const source = reinterpret_cast<const T*>(row) + column;
  if constexpr (kSameType<T, BFloat16>) {
    const Bits pairs = read_bytes<Bits>(source);
    return {Vector(pairs << 16), Vector(pairs & 0xffff0000u)};
  } else if constexpr (kSameType<T, OcpByte>) {
    return decode_units(Decoder<T>(DType::fp8), read_bytes<Bytes>(source));
  } else {
    return {load(source), load(source + kLanes)};
  }
}

// Some rows of k or v, each of whole chunks, and as many others to fetch meanwhile.
struct DecodeBlock {
  const char* const* rows;
  const char* const* later;
  int count;
  int width;
};

template <class T>
CKT_INLINE void fetch_chunk(const char* row, int column) {
  CKT_CPU_UNROLL
  for (size_t byte = 0; byte < kChunk * sizeof(T); byte += kCacheLineBytes) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(row) + column * sizeof(T) + byte;
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
  }
}

// Scores go by key, and then by row. The block's rows must be repeated up to a multiple of four.
template <class T, int kRows>
__attribute__((noinline)) void dot_keys(const DecodeBlock block, const float* queries,
                                        float* scores) {
  constexpr int kKeys = kRows * 4 <= kRegisters / 2 ? 4 : 2;
  for (int key = 0; key < block.count; key += kKeys) {
    Vector sums[kKeys * kRows] = {};
#pragma GCC unroll 1
    for (int column = 0; column < block.width; column += kChunk) {
      CKT_CPU_UNROLL
      for (int j = 0; j < kKeys; ++j) {
        fetch_chunk<T>(block.later[key + j], column);
        const auto [first, second] = read_chunk<T>(block.rows[key + j], column);
        CKT_CPU_UNROLL
        for (int i = 0; i < kRows; ++i) {
          const float* const query = queries + i * kMaxHeadSize + column;
          Vector& sum = sums[j * kRows + i];
          sum = multiply_add(second, load(query + kLanes), multiply_add(first, load(query), sum));
        }
      }
    }
    CKT_CPU_UNROLL
    for (int n = 0; n < kKeys * kRows; n += 4) {
      const FloatQuad dots = sum_lanes(sums[n], sums[n + 1], sums[n + 2], sums[n + 3]);
      CKT_CPU_UNROLL
      for (int e = 0; e < 4; ++e) {
        scores[(key + (n + e) / kRows) * kScorePitch + (n + e) % kRows] = dots[e];
      }
    }
  }
}

template <class T, int kRows, int kChunks>
CKT_INLINE void add_chunks(const DecodeBlock& block, int column, const float* weights,
                           float* totals) {
  Vector sums[kRows][2 * kChunks] = {};
#pragma GCC unroll 1
  for (int key = 0; key < block.count; ++key) {
    CKT_CPU_UNROLL
    for (int j = 0; j < kChunks; ++j) {
      fetch_chunk<T>(block.later[key], column + j * kChunk);
      const auto [first, second] = read_chunk<T>(block.rows[key], column + j * kChunk);
      CKT_CPU_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const Vector weight = broadcast(weights[key * kScorePitch + i]);
        sums[i][2 * j] = multiply_add(weight, first, sums[i][2 * j]);
        sums[i][2 * j + 1] = multiply_add(weight, second, sums[i][2 * j + 1]);
      }
    }
  }
  CKT_CPU_UNROLL
  for (int i = 0; i < kRows; ++i) {
    CKT_CPU_UNROLL
    for (int j = 0; j < 2 * kChunks; ++j) {
      float* const total = totals + i * kMaxHeadSize + column + j * kLanes;
      store(total, load(total) + sums[i][j]);
    }
  }
}

template <class T, int kRows>
__attribute__((noinline)) void add_values(const DecodeBlock block, const float* weights,
                                          float* totals) {
  int column = 0;
  if constexpr (kRows * 4 <= kRegisters / 2) {
    for (; column + kChunk < block.width; column += 2 * kChunk) {
      add_chunks<T, kRows, 2>(block, column, weights, totals);
    }
  }
  for (; column < block.width; column += kChunk) {
    add_chunks<T, kRows, 1>(block, column, weights, totals);
  }
}

class Decode {
 public:
  explicit Decode(const ForwardTask& task)
      : task_(task),
        problem_(*task.problem),
        weighing_(task),
        rows_(static_cast<int>(task.end_row - task.first_row)),
        vectors_(ceil_div(rows_, kLanes)),
        rows_per_step_(rows_ > 2 ? 4 : rows_),
        memory_(*reinterpret_cast<Memory*>(scratch(Scratch::task, sizeof(Memory) / 4))) {
    if (problem_.q.dtype == DType::fp8) {
      start<OcpByte>();
    } else if constexpr (kHasPairs) {
      start<BFloat16>();
    } else {
      with_type(problem_.q.dtype, [&]<class T>(T) { start<T>(); });
    }
  }

  void run() {
    const map::Span keys = task_.keys_of(task_.first_row, task_.end_row);
    const auto block_at = [&](int key) { return common(keys, {key, key + kBlockKeys}); };
    if (!keys.is_empty()) locate(problem_.k, block_at(keys.begin), key_rows_);
    for (int key = keys.begin; key < keys.end; key += kBlockKeys) {
      const map::Span block = block_at(key), next = block_at(key + kBlockKeys);
      const int count = block.end - block.begin;
      locate(problem_.v, block, value_rows_);
      const DecodeBlock k = readable(problem_.k, problem_.head_size, key_rows_, count, value_rows_);
      for (int row = 0; row < rows_; row += rows_per_step_) {
        dot_keys_(k, memory_.queries[row], memory_.scores + row);
      }
      weigh(block);
      if (!next.is_empty()) locate(problem_.k, next, key_rows_);
      const DecodeBlock v =
          readable(problem_.v, problem_.v_head_size, value_rows_, count, key_rows_);
      for (int row = 0; row < rows_; row += rows_per_step_) {
        add_values_(v, memory_.scores + row, memory_.sums[row]);
      }
    }
    finish();
  }

 private:
  static constexpr int kBlockKeys = 64;
  static constexpr int kMostVectors = ceil_div(kMostDecodeRows, kLanes);
  using RowList = const char* [kBlockKeys];

  struct Memory {
    SoftmaxLanes lanes[kMostVectors];
    float queries[kMostDecodeRows][kMaxHeadSize];
    float sums[kMostDecodeRows][kMaxHeadSize];
    float scores[kBlockKeys * kScorePitch];
    float copies[kBlockKeys][kMaxHeadSize + kCacheLineFloats];
  };

  template <class T>
  void start() {
    dot_keys_ = rows_ > 2 ? dot_keys<T, 4> : (rows_ > 1 ? dot_keys<T, 2> : dot_keys<T, 1>);
    add_values_ = rows_ > 2 ? add_values<T, 4> : (rows_ > 1 ? add_values<T, 2> : add_values<T, 1>);
    unit_ = kSameType<T, OcpByte> ? Decoder<OcpByte>(DType::fp8).unit : 1;
    const DecodeBlock q = clear_and_find_queries();
    for (int row = 0; row < rows_; ++row) {
      for (int column = 0; column < q.width; column += kChunk) {
        // The keys' unit is applied here too.
        const auto [first, second] = read_chunk<T>(q.rows[row], column);
        store(memory_.queries[row] + column, first * (unit_ * unit_));
        store(memory_.queries[row] + column + kLanes, second * (unit_ * unit_));
      }
    }
  }

  __attribute__((noinline)) DecodeBlock clear_and_find_queries() {
    const int padded = round_up(rows_, rows_per_step_);
    clear({memory_.queries[0] + rows_ * kMaxHeadSize, kMaxHeadSize}, padded - rows_);
    clear({memory_.sums[0], kMaxHeadSize}, padded);
    clear({memory_.scores, kScorePitch}, kBlockKeys);
    for (int j = 0; j < vectors_; ++j) memory_.lanes[j].start(task_, task_.first_row + j * kLanes);
    for (int row = 0; row < kBlockKeys; ++row) {
      const RowLanes& lanes = memory_.lanes[smaller(row / kLanes, vectors_ - 1)].rows;
      key_rows_[row] = row >= rows_ ? key_rows_[0]
                                    : address_of(problem_.q, task_, lanes.query[row % kLanes],
                                                 lanes.head[row % kLanes]);
    }
    return readable(problem_.q, problem_.head_size, key_rows_, rows_, key_rows_);
  }

  // The list is filled up with its last row.
  void locate(const TensorRef& tensor, map::Span keys, RowList& rows) const {
    const int64_t row_bytes = tensor.row_stride * size_of(tensor.dtype);
    const char** next = rows;
    for_each_run(task_, keys, [&](int, int count, int64_t entry, int row) {
      const char* const first = address_of(tensor, entry, task_.kv_head, row);
      for (int i = 0; i < count; ++i) *next++ = first + i * row_bytes;
    });
    for (; next != rows + kBlockKeys; ++next) *next = next[-1];
  }

  // Rows that are not whole chunks of adjacent columns are replaced with copies that are.
  __attribute__((noinline)) DecodeBlock readable(const TensorRef& tensor, int size, RowList& rows,
                                                 int count, const RowList& later) const {
    const int width = round_up(size, kChunk), bytes = size_of(tensor.dtype);
    const int64_t stride = tensor.column_stride;
    for (int i = 0; (stride != 1 || width != size) && i < round_up(count, 4); ++i) {
      char* const copy = reinterpret_cast<char*>(memory_.copies[i]);
      const auto gather_row = [&]<class T>(T) CKT_CPU_INLINED {
#pragma GCC unroll 1
        for (int column = 0; column < size; ++column) {
          write_bytes(copy + column * sizeof(T),
                      reinterpret_cast<const T*>(rows[i])[column * stride]);
        }
      };
      write_bytes(copy + (width - kChunk) * bytes, TwoVectors{});
      if (stride == 1) {
        __builtin_memcpy(copy, rows[i], size * bytes);
      } else {
        bytes == 4 ? gather_row(float{}) : (bytes == 2 ? gather_row(Half{}) : gather_row(Fp8{}));
      }
      rows[i] = copy;
    }
    return {rows, later, count, width};
  }

  void weigh(map::Span keys) const {
    const int width = round_up(problem_.v_head_size, kChunk);
    for (int j = 0; j < vectors_; ++j) {
      SoftmaxLanes& lanes = memory_.lanes[j];
      const Column column = {memory_.scores + j * kLanes, kScorePitch, keys};
      if (Vector factor; lanes.score(task_, weighing_, column, factor)) {
        for (int lane = 0; lane < lanes.rows.count; ++lane) {
          float* const sums = memory_.sums[j * kLanes + lane];
          for (int i = 0; i < width; i += kLanes) store(sums + i, load(sums + i) * factor[lane]);
        }
      }
      lanes.weigh<false>(task_, weighing_, column);
    }
  }

  void finish() const {
    for (int row = 0; row < rows_; ++row) {
      for (int column = 0; column < problem_.v_head_size; column += kChunk) {
        float* const sums = memory_.sums[row] + column;
        Vector first = load(sums) * unit_, second = load(sums + kLanes) * unit_;
        if (problem_.q.dtype == DType::bf16) interleave<1, kLanes>(first, second);
        store(sums, first);
        store(sums + kLanes, second);
      }
    }
    for (int j = 0; j < vectors_; ++j) {
      finish_rows(task_, weighing_, memory_.lanes[j], task_.first_row + j * kLanes,
                  {memory_.sums[j * kLanes], kMaxHeadSize});
    }
  }

  const ForwardTask& task_;
  const AttentionParams& problem_;
  const Weighing weighing_;
  const int rows_;
  const int vectors_;
  const int rows_per_step_;
  Memory& memory_;
  float unit_;
  void (*dot_keys_)(DecodeBlock, const float*, float*);
  void (*add_values_)(DecodeBlock, const float*, float*);
  RowList key_rows_;
  RowList value_rows_;
};

inline void decode(const ForwardTask& task) { Decode(task).run(); }

}  // namespace ckt::cpu::CKT_CPU_ISA::attention
