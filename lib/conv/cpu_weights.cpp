// Backward weight. A task sums a block of w over one split of the boxes. The boxes and the splits
// fix the order of every sum, so only the blocks depend on the threads.
#include <algorithm>
#include <new>

#include "ckt/cpu/support.hpp"
#include "cpu_work.hpp"

namespace ckt::conv_detail {
namespace {

using cpu::ConvKernel;
using cpu::ConvPhase;
using cpu::ConvView;

struct WeightBlocks {
  std::vector<cpu::Chunk> chunks;
  ColumnParts parts;
};

// The cut that ends soonest. Each task packs dy for its filters, and x for its chunk.
WeightBlocks packed_blocks(const ConvKernel& kernel, const ConvView& view,
                           const std::vector<ConvPhase>& phases, int64_t splits, int threads) {
  constexpr int64_t kMostFilters = 256, kFewWords = 96;
  const int64_t unit = kernel.row_unit > 1 ? kernel.row_unit : 12;
  const int64_t fewest_parts = ceil_div(view.columns, kMostFilters);
  // The panels of x take half of the level-2 cache, and the sums must fit in the scratch memory.
  const int64_t most_words = std::clamp<int64_t>(
      cpu::level2_cache_bytes() / (8 * kernel.most_words * kernel.per_word), 192, 384);
  WeightBlocks best = {{}, {kernel, view, fewest_parts, unit}};
  double least = Estimate::kNever;
  for (int64_t words = 3 * most_words; words >= kFewWords; words /= 2) {
    const auto chunks = chunks_of(kernel, view, phases, smaller(words, most_words), words);
    if (threads == 1) return {chunks, best.parts};
    // Of all the chunks together, for each pixel.
    double columns = 0, copied = 0;
    for (const cpu::Chunk& chunk : chunks) {
      columns += round_up(chunk.words * kernel.per_word, 8) * chunk.y_taps;
      copied += chunk.words;
    }
    for (int64_t count = fewest_parts; count <= fewest_parts * threads; count += 1 + count / 4) {
      const ColumnParts parts(kernel, view, count, unit);
      const double packing = 0.5 * (copied + parts.each * chunks.size() / kernel.per_word);
      const double task = (parts.each * columns / kernel.rate + packing) / chunks.size();
      const int64_t tasks = splits * parts.count() * chunks.size();
      const double cycles = (ceil_div(tasks, threads) + 0.2) * task;
      if (cycles < least) least = cycles, best = {chunks, parts};
    }
  }
  return best;
}

WeightBlocks direct_blocks(const ConvKernel& kernel, const ConvView& view, const ConvPhase& phase,
                           int64_t splits, int threads) {
  constexpr int64_t kColumnsOfLine = 32, kTasksOfThread = 4, kMostSums = 64 * 1024;
  const int64_t sums = view.groups * view.columns * phase.taps() * view.channels;
  const int64_t wanted = threads == 1 ? 1 : ceil_div(kTasksOfThread * threads, splits);
  return {{}, {kernel, view, larger(wanted, ceil_div(sums, kMostSums)), kColumnsOfLine}};
}

}  // namespace

int32_t automatic_weight_splits(const ConvParams& problem) {
  constexpr double kMostSplits = 64, kLeastPixels = 768, kMostPartialSums = 1 << 19;
  const double sums = taps_of(problem) * problem.groups * problem.channels * problem.filters;
  const double most = std::min(
      {kMostSplits, output_pixels(problem) / kLeastPixels, kMostPartialSums / larger(sums, 1.0)});
  int32_t splits = 1;
  while (2 * splits <= most) splits *= 2;
  return splits;
}

void sum_weights_on_cpu(const ConvKernel& kernel, const ConvParams& problem,
                        int32_t wanted_splits) {
  const ConvView view = view_of(problem);
  const std::vector<ConvPhase> phases = phases_of(problem);
  const cpu::BoxGrid grid =
      kernel.is_direct
          ? direct_grid_of(kernel, view, phases)
          : grid_of(view, phases, kernel.most_words * kernel.per_word, INT64_MAX, kernel.per_word);
  const int64_t splits = std::clamp<int64_t>(wanted_splits, 1, grid.count);
  const int threads = threads_for(cycles_of_work(kernel, problem));
  const WeightBlocks blocks = kernel.is_direct
                                  ? direct_blocks(kernel, view, phases[0], splits, threads)
                                  : packed_blocks(kernel, view, phases, splits, threads);

  const ImageRef dense = dense_filter_of(problem);
  const int64_t split_stride = round_up(view.groups * dense.group_stride, 16);
  if (1.0 * splits * split_stride > 0x1p50) throw std::bad_alloc();
  const cpu::Workspace memory(cpu::Scratch::call, splits > 1 ? splits * split_stride : 0);
  const auto first_box = [&](int64_t split) {
    return grid.count / splits * split + grid.count % splits * split / splits;
  };
  const int64_t chunks = larger<int64_t>(blocks.chunks.size(), 1);
  const int64_t in_split = blocks.parts.count() * chunks;
  run_on(threads, splits * in_split, [&](int64_t index) {
    const int64_t split = index / in_split;
    cpu::WeightTask task = {view,
                            phases[0],
                            kernel.is_direct ? nullptr : &blocks.chunks[index % chunks],
                            grid,
                            first_box(split),
                            first_box(split + 1),
                            blocks.parts[index % in_split / chunks],
                            view.filter,
                            view.dtype};
    if (splits > 1) {
      task.target = dense;
      task.target.data = memory.data() + split * split_stride;
      task.target_dtype = DType::fp32;
    }
    kernel.sum_weights(task);
  });
  if (splits == 1) return;

  constexpr int64_t kSumsOfTask = 2048;
  const int64_t filters = view.groups * view.columns;
  const int64_t each = ceil_div(kSumsOfTask, dense.entry_stride);
  run_on(threads, ceil_div(filters, each), [&](int64_t index) {
    kernel.add_splits(view, {memory.data(), splits, split_stride}, index * each,
                      smaller(filters, (index + 1) * each));
  });
}

}  // namespace ckt::conv_detail
