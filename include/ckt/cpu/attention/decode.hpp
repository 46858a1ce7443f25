// The forward pass for a few rows, which memory holds back. Keys and values are read once, in
// place: a block of values is fetched while its keys are multiplied, and the next keys meanwhile.
#pragma once

#include "ckt/cpu/attention/decode_products.hpp"
#include "ckt/cpu/attention/results.hpp"

namespace ckt::cpu::CKT_CPU_ISA::attention {

class Decode {
 public:
  Decode(const ForwardTask& task, int kv_heads)
      : task_(task),
        problem_(*task.problem),
        weighing_(task),
        rows_(static_cast<int>(task.end_row - task.first_row)),
        vectors_(ceil_div(rows_, kLanes)),
        rows_per_step_(rows_ > 2 ? 4 : rows_),
        head_count_(kv_heads),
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
    RowList key_rows, value_rows;
    if (!keys.is_empty()) locate(problem_.k, block_at(keys.begin), key_rows);
    for (int key = keys.begin; key < keys.end; key += kBlockKeys) {
      const map::Span block = block_at(key), next = block_at(key + kBlockKeys);
      const int count = block.end - block.begin;
      locate(problem_.v, block, value_rows);
      for (int i = 0; i < head_count_; ++i) {
        Head& head = memory_.heads[i];
        const DecodeBlock k = block_of(problem_.k, problem_.head_size, key_rows, count, i);
        for (int row = 0; row < rows_; row += rows_per_step_) {
          dot_keys_(k, head.queries[row], head.scores + row);
        }
        weigh(head, block);
      }
      if (!next.is_empty()) locate(problem_.k, next, key_rows);
      for (int i = 0; i < head_count_; ++i) {
        Head& head = memory_.heads[i];
        const DecodeBlock v = block_of(problem_.v, problem_.v_head_size, value_rows, count, i);
        for (int row = 0; row < rows_; row += rows_per_step_) {
          add_values_(v, head.scores + row, head.sums[row]);
        }
      }
    }
    for (int i = 0; i < head_count_; ++i) finish(memory_.heads[i]);
  }

 private:
  static constexpr int kBlockKeys = 32;
  using RowList = const char* [kBlockKeys];

  struct Head {
    SoftmaxLanes lanes[kScorePitch / kLanes];
    float queries[kMostDecodeRows][kMaxHeadSize];
    float sums[kMostDecodeRows][kMaxHeadSize];
    float scores[kBlockKeys * kScorePitch];
    ForwardTask task;
  };

  struct Memory {
    float copies[kBlockKeys][kMaxHeadSize + kCacheLineFloats];
    RowList rows;
    // Every head's rows of the block that was located last, by key and then head.
    const char* later[kBlockKeys * kMostDecodeHeads];
    Head heads[kMostDecodeHeads];
  };

  template <class T>
  void start() {
    dot_keys_ = rows_ > 2 ? dot_keys<T, 4> : (rows_ > 1 ? dot_keys<T, 2> : dot_keys<T, 1>);
    add_values_ = rows_ > 2 ? add_values<T, 4> : (rows_ > 1 ? add_values<T, 2> : add_values<T, 1>);
    unit_ = kSameType<T, OcpByte> ? Decoder<OcpByte>(DType::fp8).unit : 1;
    for (int i = 0; i < head_count_; ++i) {
      const DecodeBlock q = start_head(i);
      for (int row = 0; row < rows_; ++row) {
        for (int column = 0; column < q.width; column += kChunk) {
          // The keys' unit is applied here too.
          const auto [first, second] = read_chunk<T>(q.rows[row], column);
          store(memory_.heads[i].queries[row] + column, first * (unit_ * unit_));
          store(memory_.heads[i].queries[row] + column + kLanes, second * (unit_ * unit_));
        }
      }
    }
  }

  // Gives the head's rows of q.
  __attribute__((noinline)) DecodeBlock start_head(int index) const {
    Head& head = memory_.heads[index];
    ForwardTask& task = head.task = task_;
    task.kv_head += index;
    task.first_head += index * task.heads;
    if (task.partial.data) task.partial.data = task.partial.sums(index * rows_);
    const int padded = round_up(rows_, rows_per_step_);
    clear({head.queries[0] + rows_ * kMaxHeadSize, kMaxHeadSize}, padded - rows_);
    clear({head.sums[0], kMaxHeadSize}, padded);
    clear({head.scores, kScorePitch}, kBlockKeys);
    for (int j = 0; j < vectors_; ++j) head.lanes[j].start(task, task.first_row + j * kLanes);
    for (int row = 0; row < round_up(rows_, 4); ++row) {
      const RowLanes& lanes = head.lanes[row / kLanes].rows;
      memory_.rows[row] =
          address_of(problem_.q, task, lanes.query[row % kLanes], lanes.head[row % kLanes]);
    }
    return readable(problem_.q, problem_.head_size, rows_, 0);
  }

  // The first head's rows. The list is filled up with the last of them.
  void locate(const TensorRef& tensor, map::Span keys, RowList& rows) const {
    const int64_t row_bytes = tensor.row_stride * size_of(tensor.dtype);
    const char** next = rows;
    for_each_run(task_, keys, [&](int, int count, int64_t entry, int row) {
      const char* const first = address_of(tensor, entry, task_.kv_head, row);
      for (int i = 0; i < count; ++i) *next++ = first + i * row_bytes;
    });
    for (; next != rows + kBlockKeys; ++next) *next = next[-1];
    const int64_t head_bytes = tensor.head_stride * size_of(tensor.dtype), heads = head_count_;
    for (int head = 0; head < heads; ++head) {
      for (int i = 0; i < kBlockKeys; ++i) {
        memory_.later[i * heads + head] = rows[i] + head * head_bytes;
      }
    }
  }

  CKT_INLINE DecodeBlock block_of(const TensorRef& tensor, int size, const RowList& rows, int count,
                                  int head) const {
    const int64_t offset = head * tensor.head_stride * size_of(tensor.dtype);
    for (int i = 0; i < kBlockKeys; ++i) memory_.rows[i] = rows[i] + offset;
    return readable(tensor, size, count, head);
  }

  // Rows that are not whole chunks of adjacent columns are replaced with copies that are.
  __attribute__((noinline)) DecodeBlock readable(const TensorRef& tensor, int size, int count,
                                                 int head) const {
    RowList& rows = memory_.rows;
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
    return {rows, memory_.later + head * kBlockKeys, count, width};
  }

  void weigh(Head& head, map::Span keys) const {
    const int width = round_up(problem_.v_head_size, kChunk);
    for (int j = 0; j < vectors_; ++j) {
      SoftmaxLanes& lanes = head.lanes[j];
      const Column column = {head.scores + j * kLanes, kScorePitch, keys};
      if (Vector factor; lanes.score(head.task, weighing_, column, factor)) {
        for (int lane = 0; lane < lanes.rows.count; ++lane) {
          float* const sums = head.sums[j * kLanes + lane];
          for (int i = 0; i < width; i += kLanes) store(sums + i, load(sums + i) * factor[lane]);
        }
      }
      lanes.weigh<false>(head.task, weighing_, column);
    }
  }

  void finish(Head& head) const {
    for (int row = 0; row < rows_; ++row) {
      for (int column = 0; column < problem_.v_head_size; column += kChunk) {
        float* const sums = head.sums[row] + column;
        Vector first = load(sums) * unit_, second = load(sums + kLanes) * unit_;
        if (problem_.q.dtype == DType::bf16) interleave<1, kLanes>(first, second);
        store(sums, first);
        store(sums + kLanes, second);
      }
    }
    for (int j = 0; j < vectors_; ++j) {
      finish_rows(head.task, weighing_, head.lanes[j], task_.first_row + j * kLanes,
                  {head.sums[j * kLanes], kMaxHeadSize});
    }
  }

  const ForwardTask& task_;
  const AttentionParams& problem_;
  const Weighing weighing_;
  const int rows_;
  const int vectors_;
  const int rows_per_step_;
  const int head_count_;
  Memory& memory_;
  float unit_;
  void (*dot_keys_)(DecodeBlock, const float*, float*);
  void (*add_values_)(DecodeBlock, const float*, float*);
};

inline void decode(const ForwardTask& task, int32_t kv_heads) { Decode(task, kv_heads).run(); }

}  // namespace ckt::cpu::CKT_CPU_ISA::attention
