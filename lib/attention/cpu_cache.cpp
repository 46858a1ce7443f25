// What comes before attention to a cache: the append, and the rotation of queries and new keys.
#include <cstring>
#include <memory>

#include "ckt/cpu/thread_pool.hpp"
#include "cpu_work.hpp"

namespace ckt::attention_detail {
namespace {

struct Row {
  Row(const TensorRef& tensor, int64_t entry, int64_t head, int64_t row)
      : data(static_cast<char*>(tensor.data) +
             (entry * tensor.entry_stride + head * tensor.head_stride + row * tensor.row_stride) *
                 size_of(tensor.dtype)),
        stride(tensor.column_stride),
        dtype(tensor.dtype) {}

  float read(int column) const { return read_element(data, dtype, column * stride); }
  void write(int column, float value) const { write_element(data, dtype, column * stride, value); }

  void copy_to(const Row& target, int size) const {
    const int64_t bytes = size_of(dtype);
    if (stride == 1 && target.stride == 1) {
      std::memcpy(target.data, data, size * bytes);
      return;
    }
    for (int column = 0; column < size; ++column) {
      std::memcpy(target.data + column * target.stride * bytes, data + column * stride * bytes,
                  bytes);
    }
  }

  char* data;
  int64_t stride;
  DType dtype;
};

// One position's angles, which all heads share.
class Turn {
 public:
  Turn(const Rotary& rotary, int64_t position) : rotary_(rotary) {
    if (rotary.pairs == 0) return;
    const int64_t row = map::clamped(position, rotary.positions - 1);
    const Row cos(rotary.cos, 0, 0, row), sin(rotary.sin, 0, 0, row);
    for (int i = 0; i < rotary.pairs; ++i) {
      cos_[i] = cos.read(i);
      sin_[i] = sin.read(i);
    }
  }

  void apply(const Row& source, const Row& target, int size) const {
    source.copy_to(target, size);
    for (int i = 0; i < rotary_.pairs; ++i) {
      const int first = rotary_.interleaved ? 2 * i : i;
      const int second = first + (rotary_.interleaved ? 1 : rotary_.pairs);
      const float x = source.read(first), y = source.read(second);
      target.write(first, x * cos_[i] - y * sin_[i]);
      target.write(second, x * sin_[i] + y * cos_[i]);
    }
  }

 private:
  const Rotary& rotary_;
  float cos_[kMaxHeadSize / 2];
  float sin_[kMaxHeadSize / 2];
};

// Calls action(sequence, row) for the first rows_of(sequence) rows of each sequence.
template <class Count, class Action>
void for_each_row(const AttentionParams& problem, int heads, const Count& rows_of,
                  const Action& action) {
  constexpr int64_t kElementsOfTask = 16 * 1024;
  const int64_t rows_of_task = ceil_div(kElementsOfTask, int64_t{heads} * problem.head_size);
  std::vector<std::pair<int64_t, int64_t>> starts;
  int64_t next = 0;
  for (int64_t sequence = 0; sequence < problem.sequences; ++sequence) {
    const int64_t rows = rows_of(sequence);
    for (; next < rows; next += rows_of_task) starts.emplace_back(sequence, next);
    next -= rows;
  }
  cpu::parallel_for(std::ssize(starts), [&](int64_t task) {
    auto [sequence, row] = starts[task];
    for (int64_t left = rows_of_task; left > 0 && sequence < problem.sequences;
         ++sequence, row = 0) {
      for (const int64_t rows = rows_of(sequence); left > 0 && row < rows; --left) {
        action(sequence, row++);
      }
    }
  });
}

void append(const AttentionCacheParams& cached) {
  const AttentionParams& problem = cached.attention;
  const Cache& cache = problem.cache;
  const auto count = [&](int64_t sequence) { return map::new_rows_of(problem, sequence).count; };
  for_each_row(problem, problem.kv_heads, count, [&](int64_t sequence, int64_t key) {
    const int64_t position = map::cached_length(cache, sequence) + key;
    const int64_t slot = map::slot_of(cache, sequence);
    if (position >= cache.capacity || slot < 0 || slot >= cache.slots) return;
    const int64_t entry =
        map::entry_of_page(cache, slot, static_cast<int32_t>(position / problem.keys));
    if (entry < 0 || entry >= cache.entries) return;
    const map::Rows from = map::new_rows_of(problem, sequence);
    const int64_t row = position % problem.keys;
    const Turn turn(cached.rotary, position);
    for (int head = 0; head < problem.kv_heads; ++head) {
      turn.apply({cached.k_new, from.entry, head, from.first + key}, {problem.k, entry, head, row},
                 problem.head_size);
      Row(cached.v_new, from.entry, head, from.first + key)
          .copy_to({problem.v, entry, head, row}, problem.v_head_size);
    }
  });
}

// Padding is left out, as it sees no key and is never read.
void rotate_queries(const AttentionCacheParams& cached, const TensorRef& target) {
  const AttentionParams& problem = cached.attention;
  const auto count = [&](int64_t index) { return map::sequence_of<true>(problem, index).q.count; };
  for_each_row(problem, problem.heads, count, [&](int64_t index, int64_t query) {
    const map::Sequence sequence = map::sequence_of<true>(problem, index);
    const Turn turn(cached.rotary, query + sequence.k.count - sequence.q.count);
    const int64_t entry = sequence.q.entry, row = sequence.q.first + query;
    for (int head = 0; head < problem.heads; ++head) {
      turn.apply({problem.q, entry, head, row}, {target, entry, head, row}, problem.head_size);
    }
  });
}

}  // namespace

void append_and_attend(const cpu::AttentionKernel& kernel, const AttentionCacheParams& given,
                       int32_t splits, bool was_asked) {
  AttentionCacheParams cached = given;
  AttentionParams& problem = cached.attention;
  Cache& cache = problem.cache;
  if (!cache.entries || !cache.slots || !problem.keys) cache.capacity = 0;
  if (cached.rotary.positions == 0) cached.rotary.pairs = 0;

  std::unique_ptr<char[]> rotated;
  if (cached.rotary.pairs && problem.heads) {
    const int64_t row = int64_t{problem.heads} * problem.head_size;
    rotated.reset(new char[problem.tokens() * row * size_of(problem.q.dtype)]());
    const TensorRef q = {rotated.get(),  problem.queries * row, problem.head_size, row, 1,
                         problem.q.dtype};
    rotate_queries(cached, q);
    problem.q = q;
  }
  if (cache.new_keys && cache.capacity && problem.kv_heads) append(cached);
  attend(kernel, problem, splits, was_asked);
}

}  // namespace ckt::attention_detail
