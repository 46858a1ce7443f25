// What the CPU's schedulers share: pieces of sequences, and dealing them to threads.
#pragma once

#include <vector>

#include "ckt/cpu/attention/tasks.hpp"
#include "ckt/host/attention.hpp"

namespace ckt::attention_detail {

// A sequence with fewer rows than this for each kv head may have its keys split unasked.
inline constexpr int kMostSplitRows = 256;
// The fewest keys of such a split: more rows take longer to set up and to merge.
inline constexpr int least_split_keys(int64_t rows) { return rows <= 16 ? 512 : 2048; }

// The padding of packed tensors counts as one.
inline int64_t count_sequences(const AttentionParams& problem) {
  return problem.sequences + problem.is_packed();
}

// All the rows and keys of a sequence's first kv head.
cpu::AttentionTask whole_task(const AttentionParams& problem, int64_t sequence);

// Some rows and keys of a sequence: a task for each kv head.
struct Piece {
  int64_t sequence;
  int64_t first_row;
  int64_t end_row;
  map::Span keys;
  double work;      // Multiply-adds of each task, or what takes as long.
  int64_t tag = 0;  // The scheduler's own.
};

// The work of a task that has `products` of the head sizes' mean depth, and packs its keys once.
double work_of(const cpu::AttentionKernel& kernel, const cpu::AttentionTask& task,
               int64_t first_row, int64_t end_row, double products);

// Finds how long tasks take when each thread takes the longest that is left.
struct Load {
  void add(double work, double count);
  double finishing_time(int threads) const;

  double tasks = 0;
  double total = 0;
  double longest = 0;
};

using PieceFunction = void (*)(const void* context, const cpu::AttentionTask&, const Piece&);
void run_pieces(const cpu::AttentionKernel& kernel, const AttentionParams& problem,
                std::vector<Piece>& pieces, PieceFunction function, const void* context);

// Calls run(task, piece) for each piece and kv head, in parallel and the longest first.
template <class Run>
void for_each_task(const cpu::AttentionKernel& kernel, const AttentionParams& problem,
                   std::vector<Piece>& pieces, const Run& run) {
  const PieceFunction function = [](const void* context, const auto& task, const Piece& piece) {
    (*static_cast<const Run*>(context))(task, piece);
  };
  run_pieces(kernel, problem, pieces, function, &run);
}

// `offset` counts elements. fp8 saturates.
float read_element(const void* data, DType dtype, int64_t offset);
void write_element(void* data, DType dtype, int64_t offset, float value);

// A sequence's keys are cut into `splits` parts at most. Unless the caller asked for that, only
// where it pays.
void attend(const cpu::AttentionKernel& kernel, const AttentionParams& problem, int32_t splits,
            bool was_asked);
void append_and_attend(const cpu::AttentionKernel& kernel, const AttentionCacheParams& problem,
                       int32_t splits, bool was_asked);
void differentiate(const cpu::AttentionKernel& kernel, const AttentionBackwardParams& problem);
void differentiate_bias(const cpu::AttentionKernel& kernel, const AttentionBackwardParams& problem,
                        const map::RowStatistics& statistics);

}  // namespace ckt::attention_detail
