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
  const int64_t most_parts = view.folds_taps ? 1 : fewest_parts * threads;
  ImageTasks best = {grid_of(view, phases, most_pixels, INT64_MAX),
                     {kernel, view, fewest_parts, kernel.tile_columns}};
  if (threads == 1) return best;
  double least = Estimate::kNever;
  for (int64_t pixels = most_pixels; pixels >= kFewPixels; pixels = pixels * 3 / 4) {
    const cpu::BoxGrid grid = grid_of(view, phases, pixels, INT64_MAX);
    const double rows = round_up(grid.whole.pixels(), kernel.row_unit);
    for (int64_t count = fewest_parts; count <= most_parts; count += 1 + count / 4) {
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
  // The phases of a channels-first result share its cache lines, which must last from one to the
  // next.
  if (phases.size() > 1 && view.result.channel_stride != 1)
    return {grid, {kernel, view, INT32_MAX, kColumnsOfLine}};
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
              const ImageTasks& tasks, int threads) {
  const int64_t parts = tasks.parts.count(), count = tasks.grid.count * parts;
  run_on(threads, count, [&](int64_t index) {
    const cpu::Chunk* end = chunks.data();
    for (const ConvPhase& phase : phases) {
      const cpu::Chunk* const first = end;
      while (end != chunks.data() + chunks.size() && &phases[end->phase] == &phase) ++end;
      const cpu::Box box = tasks.grid.box(view, phase, index / parts);
      if (box.pixels() == 0) continue;
      // The other phases find most of their pixels in cache.
      const bool looks_ahead = &phase == &phases.back() && index + 1 < count;
      kernel.convolve({view, phase, first, end - first, filters, box, tasks.parts[index % parts],
                       looks_ahead ? tasks.grid.box(view, phase, (index + 1) / parts) : cpu::Box{},
                       tasks.parts[(index + 1) % parts]});
    }
  });
}

// With each tap's channels next to each other, as folded taps need.
std::vector<char> dense_copy_of_w(const ConvParams& p, const ImageRef& dense) {
  const int size = size_of(p.dtype);
  std::vector<char> copy(p.groups * dense.group_stride * size);
  char* target = copy.data();
  for (int64_t filter = 0; filter < int64_t{p.groups} * p.filters; ++filter) {
    for (int64_t line = 0; line < int64_t{p.axes[0].filter} * p.axes[1].filter; ++line) {
      const int64_t first = filter / p.filters * p.w.group_stride +
                            filter % p.filters * p.w.entry_stride +
                            line / p.axes[1].filter * p.w.axis_strides[0] +
                            line % p.axes[1].filter * p.w.axis_strides[1];
      for (int64_t x = 0; x < p.axes[2].filter; ++x) {
        for (int64_t channel = 0; channel < p.channels; ++channel, target += size) {
          const int64_t offset = first + x * p.w.axis_strides[2] + channel * p.w.channel_stride;
          std::copy_n(static_cast<const char*>(p.w.data) + offset * size, size, target);
        }
      }
    }
  }
  return copy;
}

void pack_and_convolve(const ConvKernel& kernel, const ConvView& view,
                       const std::vector<ConvPhase>& phases, int threads) {
  std::vector<cpu::Chunk> chunks;
  int64_t words = (phases.back().first_tap + phases.back().taps()) * view.channels;
  if (!kernel.is_direct) {
    chunks = chunks_of(kernel, view, phases, kernel.most_words, kernel.most_words * 5 / 2);
    const cpu::Chunk& last = chunks.back();
    // The extra word keeps the panels from competing for the same cache sets.
    words = last.first_word + last.y_taps * round_up(last.words, kernel.word_unit) + 1;
  }
  const auto tasks =
      (kernel.is_direct ? direct_tasks : packed_tasks)(kernel, view, phases, threads);
  // Filters that so few boxes read are not worth a trip through memory.
  constexpr int64_t kFewBoxes = 2;
  if (!kernel.is_direct && tasks.grid.count <= kFewBoxes) {
    return convolve(kernel, view, phases, chunks, {}, tasks, threads);
  }
  const ColumnParts panels(kernel, view, INT32_MAX, kernel.tile_columns);
  const int64_t panel = words * kernel.tile_columns, size = panels.count() * panel;
  const cpu::Workspace memory(cpu::Scratch::call, size);
  const cpu::PackedFilters filters = {memory.data(), panel, panels.in_group * panel};
  pack_filters(kernel, view, phases, chunks, filters, smaller(threads, threads_for(size)));
  convolve(kernel, view, phases, chunks, filters, tasks, threads);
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
  const ConvView view = view_of(empty);
  const std::vector<ConvPhase> phases = phases_of(empty);
  convolve(*kernel.packed, view, phases, {}, {},
           packed_tasks(*kernel.packed, view, phases, threads), threads);
}

void convolve_on_cpu(const ConvKernel& kernel, const ConvParams& problem) {
  // Zero strides can describe a w that no memory holds.
  if (taps_of(problem) * problem.groups * problem.channels * problem.filters > 0x1p40) {
    throw std::bad_alloc();
  }
  ConvView view = view_of(problem);
  ConvParams phased = problem;
  std::vector<char> copy;
  if (!kernel.is_direct && folds_taps(problem)) {
    const ConvAxis& x = problem.axes[2];
    phased.axes[2] = {.input = x.input, .output = x.output};
    phased.w = dense_filter_of(problem);
    copy = dense_copy_of_w(problem, phased.w);
    phased.w.data = copy.data();
    view = view_of(phased);
    view.problem = &problem;
    view.columns *= x.filter;
    view.folds_taps = true;
  }
  const std::vector<ConvPhase> phases = phases_of(phased);
  double all_phases = 1;
  for (const ConvAxis& axis : phased.axes) all_phases *= smaller(axis.stride, axis.input);
  if (problem.direction == ConvDirection::backward_data && phases.size() < all_phases) {
    write_empty_sums(kernel, problem);
  }
  if (phases.empty()) return;
  pack_and_convolve(kernel, view, phases, threads_for(cycles_of_work(kernel, problem)));
}

}  // namespace ckt::conv_detail
