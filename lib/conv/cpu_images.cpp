// Forward and backward data. One parallel region packs w. In the next, a task is a box of pixels in
// every phase, for some columns. No sum depends on how those are cut.
#include <algorithm>
#include <new>

#include "ckt/cpu/support.hpp"
#include "cpu_work.hpp"

namespace ckt::conv_detail {
namespace {

using cpu::ConvKernel;
using cpu::ConvPhase;
using cpu::ConvView;

struct ImageTasks {
  cpu::BoxGrid grid;
  ColumnParts parts;
};

// The cut that ends soonest. Each task copies its pixels and fetches its filters, whatever it has
// of the other.
ImageTasks packed_tasks(const ConvKernel& kernel, const ConvView& view,
                        const std::vector<ConvPhase>& phases, int threads) {
  constexpr int64_t kMostColumns = 512, kFewPixels = 32;
  // The patch and the sums share the level-2 cache.
  const int64_t most_pixels = std::clamp<int64_t>(
      cpu::level2_cache_bytes() / (8 * kernel.most_words), 128, cpu::kMostBoxPixels / 2);
  // In cycles for each word of depth.
  const double copying = 0.3 / smaller(ceil_div(phases[0].y.count, phases[0].y.period), 3);
  const double fetching = 0.25, multiplying = kernel.per_word / kernel.rate;
  const int64_t fewest_parts = ceil_div(view.columns, kMostColumns);
  ImageTasks best = {grid_of(view, phases, most_pixels, INT64_MAX),
                     {kernel, view, fewest_parts, kernel.tile_columns}};
  if (threads == 1) return best;
  double least = Estimate::kNever;
  for (int64_t pixels = most_pixels; pixels >= kFewPixels; pixels = pixels * 3 / 4) {
    const cpu::BoxGrid grid = grid_of(view, phases, pixels, INT64_MAX);
    const double rows = round_up(grid.whole.pixels(), kernel.row_unit);
    for (int64_t count = fewest_parts; count <= fewest_parts * threads; count += 1 + count / 4) {
      const ColumnParts parts(kernel, view, count, kernel.tile_columns);
      const double task = rows * (parts.each * multiplying + copying) + parts.each * fetching;
      // Threads do not keep in step, so a little of a task is lost at the end.
      const double cycles = (ceil_div(grid.count * parts.count(), threads) + 0.1) * task;
      if (cycles < least) least = cycles, best = {grid, parts};
    }
  }
  return best;
}

ImageTasks direct_tasks(const ConvKernel& kernel, const ConvView& view,
                        const std::vector<ConvPhase>& phases, int threads) {
  constexpr int64_t kColumnsOfLine = 32, kTasksOfThread = 4;
  const cpu::BoxGrid grid = direct_grid_of(kernel, view, phases);
  const int64_t parts = threads == 1 ? 1 : ceil_div(kTasksOfThread * threads, grid.count);
  return {grid, {kernel, view, parts, kColumnsOfLine}};
}

void pack_filters(const ConvKernel& kernel, const ConvView& view,
                  const std::vector<ConvPhase>& phases, const std::vector<cpu::Chunk>& chunks,
                  const cpu::PackedFilters& filters, int threads) {
  const int64_t pieces = kernel.is_direct ? phases.size() : chunks.size();
  // A task reads w in long runs: along the columns if they are adjacent, else along the depth.
  const bool runs_along_columns =
      std::abs(view.filter.entry_stride) < std::abs(view.filter.channel_stride);
  const int64_t width = runs_along_columns && !kernel.is_direct ? 256 : 32;
  const ColumnParts parts(kernel, view, INT32_MAX, width);
  run_on(threads, parts.count() * pieces, [&](int64_t index) {
    const int64_t piece = index % pieces;
    const cpu::Chunk* chunk = kernel.is_direct ? nullptr : &chunks[piece];
    kernel.pack_filters(view, phases[chunk ? chunk->phase : piece], chunk, parts[index / pieces],
                        filters);
  });
}

void convolve(const ConvKernel& kernel, const ConvView& view, const std::vector<ConvPhase>& phases,
              const std::vector<cpu::Chunk>& chunks, const cpu::PackedFilters& filters,
              int threads) {
  const auto tasks =
      (kernel.is_direct ? direct_tasks : packed_tasks)(kernel, view, phases, threads);
  run_on(threads, tasks.grid.count * tasks.parts.count(), [&](int64_t index) {
    const cpu::Columns columns = tasks.parts[index % tasks.parts.count()];
    const cpu::Chunk* end = chunks.data();
    for (const ConvPhase& phase : phases) {
      const cpu::Chunk* const first = end;
      while (end != chunks.data() + chunks.size() && &phases[end->phase] == &phase) ++end;
      const cpu::Box box = tasks.grid.box(view, phase, index / tasks.parts.count());
      if (box.pixels() == 0) continue;
      kernel.convolve({view, phase, first, end - first, filters, box, columns});
    }
  });
}

}  // namespace

void write_empty_sums(const ConvKernel& kernel, const ConvParams& problem) {
  // A 1x1 convolution of no channels, whose y is the result.
  ConvParams empty = problem;
  int32_t ConvAxis::* length = &ConvAxis::output;
  if (problem.direction != ConvDirection::forward) {
    const bool is_filter = problem.direction == ConvDirection::backward_weight;
    length = is_filter ? &ConvAxis::filter : &ConvAxis::input;
    empty.y = is_filter ? problem.w : problem.x;
    empty.images = is_filter ? problem.filters : problem.images;
    empty.filters = problem.channels;
  }
  for (ConvAxis& axis : empty.axes) axis = {.input = axis.*length, .output = axis.*length};
  empty.direction = ConvDirection::forward;
  empty.channels = 0;
  empty.x = empty.y;
  empty = with_fewest_axes(empty);
  const int threads = threads_for(output_pixels(empty) * empty.groups * empty.filters / 4);
  convolve(*kernel.packed, view_of(empty), phases_of(empty), {}, {}, threads);
}

void convolve_on_cpu(const ConvKernel& kernel, const ConvParams& problem) {
  const ConvView view = view_of(problem);
  const ColumnParts panels(kernel, view, INT32_MAX, kernel.tile_columns);
  // Zero strides can describe a w that no memory holds.
  const double weights = taps_of(problem) * view.channels * panels.count() * panels.each;
  if (weights > 0x1p40) throw std::bad_alloc();
  const std::vector<ConvPhase> phases = phases_of(problem);
  if (phases.empty()) return write_empty_sums(kernel, problem);

  std::vector<cpu::Chunk> chunks;
  int64_t words = (phases.back().first_tap + phases.back().taps()) * view.channels;
  if (!kernel.is_direct) {
    chunks = chunks_of(kernel, view, phases, kernel.most_words, kernel.most_words * 5 / 2);
    const cpu::Chunk& last = chunks.back();
    // The extra word keeps the panels from competing for the same cache sets.
    words = last.first_word + last.y_taps * round_up(last.words, kernel.word_unit) + 1;
  }
  const int64_t panel = words * kernel.tile_columns;
  const cpu::Workspace memory(cpu::Scratch::call, panels.count() * panel);
  const cpu::PackedFilters filters = {memory.data(), panel, panels.in_group * panel};

  const bool is_backward = problem.direction == ConvDirection::backward_data;
  double all_phases = 1;
  for (const ConvAxis& axis : problem.axes) all_phases *= smaller(axis.stride, axis.input);
  if (is_backward && phases.size() < all_phases) write_empty_sums(kernel, problem);

  const int threads = threads_for(cycles_of_work(kernel, problem));
  pack_filters(kernel, view, phases, chunks, filters, smaller(threads, threads_for(weights)));
  convolve(kernel, view, phases, chunks, filters, threads);
}

}  // namespace ckt::conv_detail
