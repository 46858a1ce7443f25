#include "cpu_work.hpp"

#include <algorithm>
#include <numeric>

#include "ckt/cpu/support.hpp"

namespace ckt::conv_detail {
namespace {

using cpu::ConvPhase;
using cpu::PhaseAxis;

bool meets_one_to_one(const ConvAxis& axis) {
  return axis.filter == 1 && axis.pad == 0 && axis.input == axis.output &&
         (axis.stride == 1 || axis.input == 1);
}

bool is_unused(const ConvAxis& axis) { return meets_one_to_one(axis) && axis.input == 1; }

// Makes the last axis `count` times as long, if x and y go on from its end with these strides.
bool lengthen_last_axis(ConvParams& p, int64_t count, int64_t x_stride, int64_t y_stride) {
  ConvAxis& last = p.axes[2];
  if (!meets_one_to_one(last) || count > kMaxConvLength / last.input) return false;
  if (last.input == 1) {
    p.x.axis_strides[2] = x_stride;
    p.y.axis_strides[2] = y_stride;
  }
  if (x_stride != last.input * p.x.axis_strides[2]) return false;
  if (y_stride != last.input * p.y.axis_strides[2]) return false;
  last = {.input = static_cast<int32_t>(last.input * count),
          .output = static_cast<int32_t>(last.input * count)};
  return true;
}

void remove_axis(ConvParams& p, int axis) {
  std::shift_right(p.axes, p.axes + axis + 1, 1);
  p.axes[0] = {};
  for (ImageRef* tensor : {&p.x, &p.w, &p.y}) {
    std::shift_right(tensor->axis_strides, tensor->axis_strides + axis + 1, 1);
    tensor->axis_strides[0] = 0;
  }
}

PhaseAxis phase_axis_of(map::TapRun run, int32_t length) {
  if (run.source_step < 0) {
    run.first += (run.count - 1) * run.filter_step;
    run.origin += (run.count - 1) * run.source_step;
    run.filter_step = -run.filter_step;
    run.source_step = -run.source_step;
  }
  const int32_t common = std::gcd(run.step, run.source_step);
  return {run, length, run.step / common, run.source_step / common};
}

struct PlacedAxis : PhaseAxis {
  int64_t result_offset;
};

std::vector<PlacedAxis> phases_along(const ConvParams& problem, int a) {
  const ConvAxis& axis = problem.axes[a];
  const auto taps = map::AxisTaps::of(axis, problem.direction);
  if (problem.direction != ConvDirection::backward_data) {
    return {{phase_axis_of(taps.all(), axis.output), 0}};
  }
  std::vector<PlacedAxis> phases;
  for (int32_t phase = 0; phase < smaller(axis.stride, axis.input); ++phase) {
    const map::TapRun run = taps.of_phase(phase);
    if (run.count == 0) continue;
    phases.push_back({phase_axis_of(run, ceil_div(axis.input - phase, axis.stride)),
                      phase * problem.x.axis_strides[a]});
  }
  return phases;
}

// Whether a position's taps read adjacent pixels, and no pixel is left out between positions.
bool taps_follow_on(const PhaseAxis& axis) {
  return axis.count > 1 && axis.source_step == 1 && axis.step <= axis.count;
}

// The size of each of the fewest even parts that have at most `most`.
int64_t even_part(int64_t count, int64_t most) {
  return ceil_div(count, ceil_div(count, larger<int64_t>(most, 1)));
}

}  // namespace

ConvParams with_fewest_axes(const ConvParams& problem) {
  ConvParams p = problem;
  for (int a = 1; a < kConvAxes; ++a) {
    if (is_unused(p.axes[a])) remove_axis(p, a);
  }
  for (int a = 1; a < kConvAxes && meets_one_to_one(p.axes[1]) && !is_unused(p.axes[1]); ++a) {
    if (!lengthen_last_axis(p, p.axes[1].input, p.x.axis_strides[1], p.y.axis_strides[1])) break;
    remove_axis(p, 1);
  }
  if (is_unused(p.axes[0]) && is_unused(p.axes[1]) &&
      lengthen_last_axis(p, p.images, p.x.entry_stride, p.y.entry_stride)) {
    p.images = 1;
  }
  return p;
}

cpu::ConvView view_of(const ConvParams& p) {
  cpu::ConvView view = {&p,       p.x,      p.w,        p.y,       {},      {},
                        p.images, p.groups, p.channels, p.filters, p.dtype, size_of(p.dtype)};
  const bool is_turned = p.direction == ConvDirection::backward_data;
  if (is_turned) {
    std::swap(view.source, view.result);
    std::swap(view.filter.entry_stride, view.filter.channel_stride);
    std::swap(view.channels, view.columns);
  }
  for (int a = 0; a < kConvAxes; ++a) {
    const ConvAxis& axis = p.axes[a];
    view.source_lengths[a] = is_turned ? axis.output : axis.input;
    view.filter_lengths[a] = axis.filter;
    if (is_turned) view.result.axis_strides[a] *= smaller(axis.stride, axis.input);
  }
  // For the direct kernel, which goes on from one group to the next.
  if (view.channels == 1) view.source.channel_stride = view.source.group_stride;
  if (view.columns == 1) view.result.channel_stride = view.result.group_stride;
  return view;
}

ImageRef dense_filter_of(const ConvParams& problem) {
  ImageRef dense = {.entry_stride = problem.channels, .channel_stride = 1};
  for (int a = kConvAxes - 1; a >= 0; --a) {
    dense.axis_strides[a] = dense.entry_stride;
    dense.entry_stride *= problem.axes[a].filter;
  }
  dense.group_stride = problem.filters * dense.entry_stride;
  return dense;
}

std::vector<ConvPhase> phases_of(const ConvParams& problem) {
  const auto along_y = phases_along(problem, 1), along_x = phases_along(problem, 2);
  std::vector<ConvPhase> phases;
  int64_t taps = 0;
  for (const PlacedAxis& z : phases_along(problem, 0)) {
    for (const PlacedAxis& y : along_y) {
      for (const PlacedAxis& x : along_x) {
        phases.push_back({z, y, x, z.result_offset + y.result_offset + x.result_offset, taps});
        taps += phases.back().taps();
      }
    }
  }
  return phases;
}

std::vector<cpu::Chunk> chunks_of(const cpu::ConvKernel& kernel, const cpu::ConvView& view,
                                  const std::vector<ConvPhase>& phases, int64_t most_words,
                                  int64_t wanted_words) {
  constexpr int64_t kUnit = cpu::kChunkWordUnit;
  const int64_t all_words = ceil_div(view.channels, kernel.per_word);
  // Stacking copies each pixel for every tap along y. That pays while the products are short; and
  // in backward weight, where the words are a tile's columns, unless the matrix unit multiplies.
  constexpr int64_t kShortProduct = 48;
  const bool fills_tiles =
      view.problem->direction == ConvDirection::backward_weight && kernel.row_unit == 1;
  const int64_t most_stacked = fills_tiles ? most_words : kShortProduct;
  std::vector<cpu::Chunk> chunks;
  int64_t first_word = 0;
  const auto add_rows = [&](const ConvPhase& phase, int32_t z_tap, int32_t y_tap, int32_t y_taps) {
    const int32_t x_step = even_part(phase.x.count, most_words / smaller(all_words, kUnit));
    const int64_t fitting = smaller(most_words, wanted_words / y_taps) / x_step;
    const int64_t units = even_part(ceil_div(all_words, kUnit), fitting / kUnit);
    const int64_t step = (all_words <= fitting ? all_words : units * kUnit) * kernel.per_word;
    for (int32_t channel = 0; channel < view.channels; channel += step) {
      const int32_t channels = smaller(step, view.channels - channel);
      for (int32_t x_tap = 0; x_tap < phase.x.count; x_tap += x_step) {
        const int32_t x_taps = smaller(x_step, phase.x.count - x_tap);
        const int32_t words = x_taps * ceil_div(channels, kernel.per_word);
        chunks.push_back({z_tap, y_tap, y_taps, x_tap, x_taps, channel, channels, words,
                          static_cast<int32_t>(&phase - phases.data()), first_word});
        first_word += y_taps * round_up(words, kernel.word_unit);
      }
    }
  };
  for (const ConvPhase& phase : phases) {
    const PhaseAxis& y = phase.y;
    const int64_t plane_words = all_words * y.count * phase.x.count;
    const bool stacks =
        all_words <= cpu::kMostStackedWords && taps_follow_on(y) && taps_follow_on(phase.x) &&
        all_words * phase.x.step <= cpu::kMostStackedStepWords && plane_words <= most_stacked;
    for (int32_t z_tap = 0; z_tap < phase.z.count; ++z_tap) {
      if (stacks) {
        chunks.push_back({z_tap, 0, 1, 0, phase.x.count, 0, static_cast<int32_t>(view.channels),
                          static_cast<int32_t>(plane_words),
                          static_cast<int32_t>(&phase - phases.data()), first_word, y.count});
        first_word += round_up(plane_words, kernel.word_unit);
        continue;
      }
      for (int32_t plane = 0; plane < smaller(y.period, y.count); ++plane) {
        const int32_t taps = ceil_div(y.count - plane, y.period);
        const int32_t step = even_part(taps, cpu::kMostChunkRows);
        for (int32_t tap = 0; tap < taps; tap += step) {
          add_rows(phase, z_tap, plane + tap * y.period, smaller(step, taps - tap));
        }
      }
    }
  }
  return chunks;
}

cpu::BoxGrid grid_of(const cpu::ConvView& view, const std::vector<ConvPhase>& phases,
                     int64_t most_pixels, int64_t most_slabs, int64_t width_unit) {
  int64_t slabs = 0, height = 0, width = 0, shared_lines = 0;
  for (const ConvPhase& phase : phases) {
    slabs = larger(slabs, view.images * phase.z.length);
    height = larger<int64_t>(height, phase.y.length);
    width = larger<int64_t>(width, phase.x.length);
    shared_lines = larger<int64_t>(shared_lines, (phase.y.count - 1) / phase.y.period);
  }
  // Lines that the next box copies again should be a small part of a box, but lines not be short.
  constexpr int64_t kWidthUnit = 16, kShortLine = 64;
  const int64_t least_height = smaller(height, 1 + 2 * shared_lines);
  const int64_t most_width = smaller(most_pixels, larger(most_pixels / least_height, kShortLine));
  const int64_t unit = most_width < kWidthUnit ? width_unit : kWidthUnit;
  cpu::Box box = {};
  box.width = round_up(width, width_unit) <= most_width
                  ? width
                  : smaller(width, even_part(ceil_div(width, unit), most_width / unit) * unit);
  const int64_t lines = most_pixels / round_up(box.width, width_unit);
  box.height = even_part(height, lines);
  box.slabs = even_part(slabs, box.height < height ? 1 : smaller(most_slabs, lines / height));
  const int64_t down = ceil_div(height, box.height), across = ceil_div(width, box.width);
  return {box, down, across, ceil_div(slabs, box.slabs) * down * across};
}

cpu::BoxGrid direct_grid_of(const cpu::ConvKernel& kernel, const cpu::ConvView& view,
                            const std::vector<ConvPhase>& phases) {
  constexpr int64_t kMostPatchFloats = 32 * 1024, kMostPixels = 512, kFewPixels = 16;
  const int64_t channels =
      cpu::rotates_groups(view.channels, view.columns, kernel.tile_columns) ? 1 : view.channels;
  for (int64_t pixels = kMostPixels;; pixels /= 2) {
    const cpu::BoxGrid grid = grid_of(view, phases, pixels, 1);
    const auto fits = [&](const ConvPhase& phase) {
      const int64_t height = grid.whole.height, width = grid.whole.width;
      const int64_t slots = phase.z.count * phase.y.planes(height) * phase.y.slots(height) *
                            phase.x.planes(width) * phase.x.slots(width);
      return slots * channels * kernel.tile_columns <= kMostPatchFloats;
    };
    if (pixels <= kFewPixels || std::ranges::all_of(phases, fits)) return grid;
  }
}

ColumnParts::ColumnParts(const cpu::ConvKernel& kernel, const cpu::ConvView& view, int64_t parts,
                         int64_t unit)
    : groups(kernel.is_direct ? 1 : view.groups),
      columns(kernel.is_direct ? view.groups * view.columns : view.columns),
      each(round_up(ceil_div(columns, parts), unit)),
      in_group(ceil_div(columns, each)) {}

int threads_for(double cycles) {
  constexpr double kLeastCyclesOfThread = 1.5e4;
  return static_cast<int>(
      std::clamp<double>(cycles / kLeastCyclesOfThread, 1, cpu::thread_count()));
}

}  // namespace ckt::conv_detail
