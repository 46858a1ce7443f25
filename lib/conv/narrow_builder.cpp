#include "narrow_builder.hpp"

#include <cmath>

namespace ckt::conv_detail::direct {

Reach Reach::of(const ConvAxis& axis, ConvDirection direction) {
  const auto taps = map::AxisTaps::of(axis, direction);
  const bool is_backward = direction == ConvDirection::backward_data;
  Reach reach{.step = is_backward ? 1 : axis.stride};
  reach.axis.phases = taps.phases.divisor;
  reach.axis.spacing = is_backward ? taps.reduced_dilation : axis.dilation;
  int32_t least = INT32_MAX, most = INT32_MIN;
  for (int phase = 0; phase < reach.axis.phases; ++phase) {
    map::TapRun run = is_backward ? taps.of_phase(phase) : taps.all();
    if (run.count == 0) continue;
    // Kernels walk the source forwards, and so in backward data the filter backwards.
    if (is_backward) {
      run.origin += (run.count - 1) * run.source_step;
      run.first += (run.count - 1) * run.filter_step;
      run.filter_step = -run.filter_step;
    }
    reach.axis.taps[phase] = {run.count, run.first, run.filter_step, run.origin};
    least = smaller(least, run.origin);
    most = larger(most, run.origin + (run.count - 1) * reach.axis.spacing);
  }
  if (least > most) return reach;
  for (narrow::PhaseTaps& each : reach.axis.taps) each.offset -= each.count ? least : 0;
  reach.first = least;
  reach.span = most - least + 1;
  return reach;
}

narrow::Place positions_of(const Layer& layer) {
  const auto along = [&](const ConvAxis& axis) {
    return layer.is(ConvDirection::backward_data) ? ceil_div(axis.input, axis.stride) : axis.output;
  };
  return {layer.images, along(layer.down), along(layer.across)};
}

uint32_t Builder::reserve(double bytes) {
  const uint32_t start = outline_.lds_bytes;
  outline_.fits &= start + bytes <= layer_.kernel.lds_bytes;
  if (outline_.fits) outline_.lds_bytes += round_up(static_cast<uint32_t>(bytes), kVectorBytes);
  return start;
}

narrow::Tiling Builder::tiling(int64_t jobs, int blocks) {
  const narrow::Place all = positions_of(layer_);
  const narrow::Place count{ceil_div(all.image, tile_.image), ceil_div(all.row, tile_.row),
                            ceil_div(all.column, tile_.column)};
  if (1.0 * count.image * count.row * count.column > kMaxConvLength || jobs > kMaxBlocksPerGrid) {
    outline_.fits = false;
    return {};
  }
  const auto tiles = narrow::Grid::of(count);
  outline_.jobs = static_cast<uint32_t>(jobs);
  outline_.tiles = tiles.count;
  outline_.workers = smaller(tiles.count, larger(blocks / outline_.jobs, 1u));
  return {FastDivisor::of(outline_.jobs), outline_.workers, tiles, tile_};
}

narrow::Window Builder::window(const narrow::Tensor& tensor, const Reach& down, const Reach& across,
                               const Layout& layout) {
  const Traits& kernel = layer_.kernel;
  const int element_bytes = size_of(layer_.problem.dtype);
  const narrow::Place size{tile_.image, (tile_.row - 1) * down.step + down.span,
                           ((tile_.column - 1) * across.step + across.span) | layout.has_odd_width};
  const double pixels = 1.0 * size.image * size.row * size.column;
  const double last_offset = (size.image - 1.0) * tensor.image_stride +
                             (size.row - 1.0) * tensor.row_stride +
                             1.0 * size.column * tensor.column_stride;
  outline_.fits &= pixels * layout.pixel_bytes <= kernel.lds_bytes &&
                   last_offset * element_bytes + layout.pixel_bytes < 0x1p31;
  if (!outline_.fits) return {};

  const uint32_t slot_bytes = tensor.has_vectors ? kVectorBytes : narrow::kPieceBytes;
  const uint32_t slots = layout.pixel_bytes / slot_bytes;
  const auto box = narrow::Box::of(size);
  const uint32_t written = round_up(box.count, layout.multiple) * slots;
  const uint32_t count = round_up(written, kernel.wave_size);
  // Skewed, pixels lie an odd number of pieces apart, so that sixteen of them fill the banks once.
  const uint32_t pixel_bytes = layout.pixel_bytes | (kernel.skews_window ? narrow::kPieceBytes : 0);
  narrow::Window window{.tensor = tensor,
                        .first_row = down.first,
                        .first_column = across.first,
                        .row_step = down.step,
                        .column_step = across.step,
                        .pixels = box,
                        .slots = narrow::SmallDivisor::of(slots),
                        .pieces_per_group = narrow::SmallDivisor::of(
                            ceil_div(layout.channels * element_bytes, narrow::kPieceBytes)),
                        .slot_count = kernel.fetches_ahead ? written : count,
                        .start = 0,
                        .pixel_bytes = pixel_bytes,
                        .row_bytes = size.column * pixel_bytes,
                        .image_bytes = size.row * size.column * pixel_bytes};
  if (kernel.fetches_ahead && layout.rows_apart) pad(window, layout);
  window.start = reserve(larger(size.image * window.image_bytes, window.slot_count * slot_bytes));

  constexpr double kPerVector = 40, kPerPiece = 64;
  share_out(count / kernel.wave_size, tensor.has_vectors ? kPerVector : kPerPiece,
            kernel.wave_size * slot_bytes);
  Work& work = outline_.tile;
  work.cache_bytes += pixels * layout.groups * layout.channels * element_bytes;
  const uint32_t batches = ceil_div(count, kernel.loads_in_flight * kernel.threads);
  if (kernel.fetches_ahead) {
    // A tile's windows travel together.
    outline_.runs_smoothly &= batches == 1;
    work.hidden_round_trips = 1;
    work.round_trips = larger(work.round_trips, batches - 1.0);
  } else {
    work.round_trips += tensor.has_vectors ? 1u : batches;
  }
  return window;
}

// An image goes on round the banks where the tile's next row of positions would.
void Builder::pad(narrow::Window& window, const Layout& layout) {
  const Traits& kernel = layer_.kernel;
  const uint32_t banks = kernel.bank_bytes;
  const uint32_t unit =
      window.tensor.has_vectors && !kernel.skews_window ? kVectorBytes : narrow::kPieceBytes;
  const uint32_t wanted = window.column_offset(layout.columns_apart, kernel.splits_columns) % banks;
  for (uint32_t bytes = window.row_bytes; bytes < window.row_bytes + banks; bytes += unit) {
    if (bytes * layout.rows_apart % banks != wanted) continue;
    window.row_bytes = bytes;
    break;
  }
  outline_.runs_smoothly &= window.row_bytes * layout.rows_apart % banks == wanted;
  window.image_bytes = window.pixels.rows.divisor * window.row_bytes;
  if (tile_.image == 1) return;
  window.image_bytes +=
      (tile_.row * window.row_step * window.row_bytes - window.image_bytes) % banks;
}

void Builder::share_out(double items, double instructions, double lds_bytes, double matrix_flops) {
  Work& work = outline_.tile;
  work.instructions += items * instructions;
  work.longest_wave += std::ceil(items / layer_.kernel.waves) * instructions;
  work.lds_bytes += items * lds_bytes;
  work.matrix_flops += items * matrix_flops;
}

}  // namespace ckt::conv_detail::direct
