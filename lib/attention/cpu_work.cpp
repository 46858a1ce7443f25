#include "cpu_work.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "ckt/cpu/support.hpp"
#include "ckt/cpu/thread_pool.hpp"

namespace ckt::attention_detail {

cpu::AttentionTask whole_task(const AttentionParams& problem, int64_t index) {
  const map::Sequence sequence = problem.has_cache ? map::sequence_of<true>(problem, index)
                                                   : map::sequence_of<false>(problem, index);
  const int32_t group = problem.heads / problem.kv_heads;
  return {.problem = &problem,
          .sequence = sequence,
          .kv_head = 0,
          .first_head = 0,
          .heads = group,
          .first_row = 0,
          .end_row = int64_t{sequence.q.count} * group,
          .keys = {0, sequence.k.count}};
}

double work_of(const cpu::AttentionKernel& kernel, const cpu::AttentionTask& task,
               int64_t first_row, int64_t end_row, double products) {
  const auto keys_of = [&](int64_t first, int64_t end) -> double {
    const map::Span keys = task.keys_of(first, end);
    return keys.is_empty() ? 0 : keys.end - keys.begin;
  };
  // Reading and writing a row takes about as long as packing a key.
  const double rows = static_cast<double>(end_row - first_row);
  const double packing = kernel.packing_rows * (keys_of(first_row, end_row) + rows);
  const double mean_keys = (keys_of(first_row, first_row + 1) + keys_of(end_row - 1, end_row)) / 2;
  const AttentionParams& problem = *task.problem;
  return (rows * mean_keys * products / 2 + packing) * (problem.head_size + problem.v_head_size);
}

void Load::add(double work, double count) {
  tasks += count;
  total += work * count;
  longest = std::max(longest, work);
}

double Load::finishing_time(int threads) const {
  if (threads == 1 || tasks == 0) return total;
  // Threads are never quite as fast as each other, and the last task shows it.
  return std::max(std::ceil(tasks / threads) * total / tasks, longest) + longest / 8;
}

void run_pieces(const cpu::AttentionKernel& kernel, const AttentionParams& problem,
                std::vector<Piece>& pieces, PieceFunction function, const void* context) {
  const auto is_longer = [](const Piece& a, const Piece& b) { return a.work > b.work; };
  if (!std::is_sorted(pieces.begin(), pieces.end(), is_longer)) {
    std::sort(pieces.begin(), pieces.end(), is_longer);
  }
  double work = 0;
  for (const Piece& piece : pieces) work += piece.work * problem.kv_heads;
  const int64_t count = std::ssize(pieces) * problem.kv_heads;
  if (count == 0) return;
  const double most_turns = std::clamp(work / kernel.least_work, 1.0, 64.0 * cpu::thread_count());
  const int64_t per_turn = ceil_div(count, static_cast<int64_t>(most_turns));
  // The pool deals out runs of neighbours, which would give one thread all the long tasks.
  std::atomic<int64_t> next = 0;
  cpu::parallel_for(ceil_div(count, per_turn), [&](int64_t) {
    for (int64_t i = 0, index; i < per_turn && (index = next++) < count; ++i) {
      const Piece& piece = pieces[index / problem.kv_heads];
      cpu::AttentionTask task = whole_task(problem, piece.sequence);
      task.kv_head = static_cast<int32_t>(index % problem.kv_heads);
      task.first_head = task.kv_head * task.heads;
      task.first_row = piece.first_row;
      task.end_row = piece.end_row;
      task.keys = piece.keys;
      function(context, task, piece);
    }
  });
}

float read_element(const void* data, DType dtype, int64_t offset) {
  if (dtype == DType::fp32) return static_cast<const float*>(data)[offset];
  if (dtype == DType::fp16) return widen(static_cast<const Half*>(data)[offset]);
  if (dtype == DType::bf16) return widen(static_cast<const BFloat16*>(data)[offset]);
  return widen(static_cast<const Fp8*>(data)[offset]);
}

void write_element(void* data, DType dtype, int64_t offset, float value) {
  if (dtype == DType::fp32) {
    static_cast<float*>(data)[offset] = value;
  } else if (dtype == DType::fp16) {
    static_cast<Half*>(data)[offset] = round_to_half(value);
  } else if (dtype == DType::bf16) {
    static_cast<BFloat16*>(data)[offset] = round_to_bfloat16(value);
  } else {
    static_cast<Fp8*>(data)[offset] = round_to_fp8(value);
  }
}

}  // namespace ckt::attention_detail
