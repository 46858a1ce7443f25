// The bias's gradient, in a pass of its own. A task owns a block of it, and finds the gradients of
// all the scores that the block was broadcast to, in a fixed order.
#include "ckt/cpu/thread_pool.hpp"
#include "cpu_work.hpp"

namespace ckt::attention_detail {
namespace {

constexpr int64_t kBlockQueries = 2 * cpu::kBackwardUnit, kBlockKeys = 2 * cpu::kBackwardUnit;

// The block's part of one dimension of dbias.
struct Range {
  // Takes this dimension's digit off the block's number.
  Range(int64_t size, int64_t step, int64_t& number)
      : first(number % ceil_div(size, step) * step),
        count(smaller(step, size - first)),
        is_last(first + count == size) {
    number /= ceil_div(size, step);
  }

  // The last element stands for all later positions too.
  int64_t end_of(int64_t positions) const {
    return is_last ? positions : smaller(first + count, positions);
  }
  int64_t place_of(int64_t position) const { return smaller(position - first, count - 1); }

  int64_t first;
  int64_t count;
  bool is_last;
};

class BiasBlock {
 public:
  BiasBlock(const AttentionBackwardParams& gradients, int64_t number)
      : gradients_(gradients),
        keys_(gradients.dbias_sizes[3], kBlockKeys, number),
        queries_(gradients.dbias_sizes[2], kBlockQueries, number),
        heads_(gradients.dbias_sizes[1], 1, number),
        sequences_(gradients.dbias_sizes[0], 1, number),
        sums_(queries_.count * keys_.count) {}

  void sum(const cpu::AttentionKernel& kernel, const map::RowStatistics& statistics) {
    const AttentionParams& problem = gradients_.forward;
    for (int64_t i = sequences_.first; i < sequences_.end_of(problem.sequences); ++i) {
      for (int64_t head = heads_.first; head < heads_.end_of(problem.heads); ++head) {
        cpu::BackwardTask task = {whole_task(problem, i), &gradients_, statistics};
        task.first_head = static_cast<int32_t>(head);
        task.kv_head = task.first_head / task.heads;
        task.heads = 1;
        task.first_row = queries_.first;
        task.end_row = queries_.end_of(task.sequence.q.count);
        task.keys = {static_cast<int32_t>(keys_.first),
                     static_cast<int32_t>(keys_.end_of(task.sequence.k.count))};
        task.observe = [](void* block, const cpu::ScoreGradients& tile) {
          static_cast<BiasBlock*>(block)->add(tile);
        };
        task.observer = this;
        if (task.first_row < task.end_row && !task.keys.is_empty()) kernel.backward(task);
      }
    }
  }

  void write() const {
    const TensorRef& dbias = gradients_.dbias;
    const int64_t corner = sequences_.first * dbias.entry_stride +
                           heads_.first * dbias.head_stride + queries_.first * dbias.row_stride +
                           keys_.first * dbias.column_stride;
    for (int64_t i = 0; i < queries_.count; ++i) {
      for (int64_t j = 0; j < keys_.count; ++j) {
        write_element(dbias.data, dbias.dtype,
                      corner + i * dbias.row_stride + j * dbias.column_stride,
                      static_cast<float>(sums_[i * keys_.count + j]));
      }
    }
  }

 private:
  void add(const cpu::ScoreGradients& tile) {
    for (int32_t row = 0; row < tile.rows; ++row) {
      double* const sums = &sums_[queries_.place_of(tile.first_row + row) * keys_.count];
      const float* gradient = tile.data + row;
      for (int32_t key = tile.keys.begin; key < tile.keys.end; ++key, gradient += tile.stride) {
        sums[keys_.place_of(key)] += *gradient;
      }
    }
  }

  const AttentionBackwardParams& gradients_;
  const Range keys_, queries_, heads_, sequences_;
  // One of them may have a term from every score of the problem.
  std::vector<double> sums_;
};

}  // namespace

void differentiate_bias(const cpu::AttentionKernel& kernel,
                        const AttentionBackwardParams& gradients,
                        const map::RowStatistics& statistics) {
  const auto [sequences, heads, queries, keys] = gradients.dbias_sizes;
  cpu::parallel_for(
      sequences * heads * ceil_div(queries, kBlockQueries) * ceil_div(keys, kBlockKeys),
      [&](int64_t number) {
        BiasBlock block(gradients, number);
        block.sum(kernel, statistics);
        block.write();
      });
}

}  // namespace ckt::attention_detail
