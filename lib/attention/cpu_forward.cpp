// Cuts the forward pass into tasks. Only splits of the keys change a result's bits, and they do not
// depend on the number of threads.
#include <algorithm>
#include <cstdlib>

#include "ckt/cpu/support.hpp"
#include "cpu_work.hpp"

namespace ckt::attention_detail {
namespace {

class ForwardPass {
 public:
  ForwardPass(const cpu::AttentionKernel& kernel, const AttentionParams& problem, int32_t splits,
              bool was_asked)
      : kernel_(kernel), problem_(problem), most_splits_(splits), was_asked_(was_asked) {}

  void run() const {
    const int64_t chunk = choose_chunk(), pitch = cpu::PartialRows::pitch_for(problem_.v_head_size);
    std::vector<Piece> pieces, merges;
    // A piece's tag is its first partial row, or -1. They go by sequence, split, kv head and row.
    int64_t partial_rows = 0;
    for (int64_t sequence = 0; sequence < count_sequences(problem_); ++sequence) {
      const cpu::AttentionTask whole = whole_task(problem_, sequence);
      const int32_t splits = splits_of(whole);
      const int64_t split_rows = whole.end_row * problem_.kv_heads;
      for_each_piece(whole, chunk, [&](Piece piece, int32_t split) {
        piece.sequence = sequence;
        piece.tag = splits > 1 ? partial_rows + split * split_rows : -1;
        pieces.push_back(piece);
        if (splits == 1 || split > 0) return;
        piece.work = 8.0 * splits * (piece.end_row - piece.first_row) * problem_.v_head_size;
        merges.push_back(piece);
      });
      if (splits > 1) partial_rows += splits * split_rows;
    }

    const cpu::Workspace partials(cpu::Scratch::call, partial_rows * pitch);
    const auto rows_of = [](const cpu::AttentionTask& task) {
      return int64_t{task.sequence.q.count} * task.heads;
    };
    const auto forward_task = [&](const cpu::AttentionTask& task, const Piece& piece) {
      const int64_t first = piece.tag + task.kv_head * rows_of(task);
      return cpu::ForwardTask{task,
                              {piece.tag < 0 ? nullptr : partials.data() + first * pitch, pitch}};
    };
    const int32_t together = choose_heads_together(std::ssize(pieces));
    for_each_task(kernel_, problem_, pieces,
                  [&](const cpu::AttentionTask& task, const Piece& piece) {
                    if (rows_of(task) > kernel_.most_decode_rows) {
                      kernel_.forward(forward_task(task, piece));
                    } else if (task.kv_head % together == 0) {
                      kernel_.decode(forward_task(task, piece),
                                     smaller(together, problem_.kv_heads - task.kv_head));
                    }
                  });
    for_each_task(
        kernel_, problem_, merges, [&](const cpu::AttentionTask& task, const Piece& piece) {
          kernel_.merge(forward_task(task, piece), splits_of(whole_task(problem_, piece.sequence)),
                        rows_of(task) * problem_.kv_heads);
        });
  }

 private:
  static map::Span key_units(const cpu::AttentionTask& whole) {
    return whole.keys_of(0, whole.end_row).blocks(cpu::kSplitKeyUnit);
  }

  int32_t splits_of(const cpu::AttentionTask& whole) const {
    if (most_splits_ == 1 || (!was_asked_ && whole.end_row > kMostSplitRows)) return 1;
    const map::Span units = key_units(whole);
    const int32_t least = was_asked_ ? 1 : least_split_keys(whole.end_row) / cpu::kSplitKeyUnit;
    return larger(smaller((units.end - units.begin) / least, most_splits_), 1);
  }

  template <class Action>
  void for_each_piece(const cpu::AttentionTask& whole, int64_t chunk, const Action& action) const {
    if (whole.end_row == 0) return;
    const int32_t splits = splits_of(whole);
    // Chunks are made even.
    const int64_t step =
        round_up(ceil_div(whole.end_row, ceil_div(whole.end_row, chunk)), cpu::kForwardRowUnit);
    cpu::AttentionTask task = whole;
    for (int32_t split = 0; split < splits; ++split) {
      const map::Span units = key_units(whole).part(split, splits);
      task.keys = {units.begin * cpu::kSplitKeyUnit, units.end * cpu::kSplitKeyUnit};
      for (int64_t first = 0; first < whole.end_row; first += step) {
        const int64_t end = smaller(first + step, whole.end_row);
        action(Piece{0, first, end, task.keys, work_of(kernel_, task, first, end, 2)}, split);
      }
    }
  }

  // Where heads alternate in memory, one alone would be read in short runs, at half the speed.
  int32_t choose_heads_together(int64_t pieces) const {
    constexpr int64_t kRunBytes = 4096;
    const TensorRef& k = problem_.k;
    if (std::abs(k.head_stride) >= std::abs(k.row_stride)) return 1;
    const int64_t threads = cpu::thread_count();
    const int64_t spare =
        threads == 1 ? problem_.kv_heads : pieces * problem_.kv_heads / (4 * threads);
    const int64_t in_run = kRunBytes / (problem_.head_size * size_of(k.dtype));
    return static_cast<int32_t>(
        std::clamp<int64_t>(smaller(spare, in_run), 1, cpu::kMostDecodeHeads));
  }

  // Each task packs its keys, so long ones do less work; but short ones share it out better.
  int64_t choose_chunk() const {
    const int threads = cpu::thread_count();
    const bool are_alike = !problem_.is_packed() && !problem_.has_cache;
    const int64_t most_rows = int64_t{problem_.queries} * (problem_.heads / problem_.kv_heads);
    int64_t best = cpu::kMostForwardRows;
    if (threads == 1 || most_rows <= cpu::kForwardRowUnit) return best;
    double least_time = Estimate::kNever;
    for (int64_t chunk = best; chunk >= cpu::kForwardRowUnit; chunk /= 2) {
      if (chunk / 2 >= most_rows) continue;
      Load load;
      for (int64_t i = 0; i < (are_alike ? 1 : count_sequences(problem_)); ++i) {
        for_each_piece(whole_task(problem_, i), chunk, [&](const Piece& piece, int32_t) {
          load.add(piece.work, 1.0 * problem_.kv_heads * (are_alike ? problem_.sequences : 1));
        });
      }
      if (const double time = load.finishing_time(threads); time < least_time) {
        least_time = time;
        best = chunk;
      }
      if (load.total / threads >= 16 * load.longest || load.longest < kernel_.least_work) break;
    }
    return best;
  }

  const cpu::AttentionKernel& kernel_;
  const AttentionParams& problem_;
  const int32_t most_splits_;
  const bool was_asked_;
};

}  // namespace

void attend(const cpu::AttentionKernel& kernel, const AttentionParams& problem, int32_t splits,
            bool was_asked) {
  if (problem.tokens() && problem.heads) ForwardPass(kernel, problem, splits, was_asked).run();
}

}  // namespace ckt::attention_detail
