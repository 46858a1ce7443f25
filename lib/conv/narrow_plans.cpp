#include "narrow_plans.hpp"

#include <bit>
#include <cmath>

#include "narrow_builder.hpp"

namespace ckt::conv_detail::direct {
namespace {

using namespace narrow;

constexpr double kFragmentBytes = kFragment * kFragment * 2;
constexpr double kFragmentFlops = 2 * kFragment * kFragment * kFragment;

int vector_length(const Layer& layer) { return layer.x.used.vector_length(); }

Builder::Layout depthwise_layout(const Layer& layer) {
  return {1, kDepthwiseChannels, kDepthwiseChannels * size_of(layer.problem.dtype)};
}

// Lanes read `run_bytes` from each of several pixels. An odd multiple of that between them spreads
// the reads over the banks.
Builder::Layout grouped_layout(int groups, int channels, int run_bytes) {
  const int bytes = groups * ceil_div(channels, kPieceChannels) * kPieceBytes;
  return {groups, channels,
          bytes <= kVectorBytes ? bytes : (ceil_div(bytes, run_bytes) | 1) * run_bytes};
}

narrow::Tensor grouped_view(const Layer& layer, const Operand& operand, int groups) {
  const int channels = operand.given.channels;
  return layer.view(operand, channels % kPieceChannels ? 1 : groups * channels,
                    vector_length(layer));
}

int32_t chain_step_of(const Reach& across, int32_t taps) {
  const int32_t spacing = across.axis.spacing;
  return across.step % spacing ? taps : smaller(across.step / spacing, taps);
}

int32_t chains_of(int32_t taps, int32_t step) {
  return smaller(step, taps) * ceil_div(ceil_div(taps, step), kChainTaps);
}

// The two operands by their roles, and what forward and backward data share.
struct HaloLayer {
  explicit HaloLayer(const Layer& layer)
      : source(layer.is(ConvDirection::forward) ? layer.x : layer.y),
        result(layer.is(ConvDirection::forward) ? layer.y : layer.x),
        down(Reach::of(layer.down, layer.problem.direction)),
        across(Reach::of(layer.across, layer.problem.direction)) {}

  void fill(HaloPlan& plan, const Layer& layer) const {
    const ConvParams& p = layer.problem;
    plan.down = down.axis;
    plan.across = across.axis;
    plan.filter = layer.filter();
    plan.finish = {p.bias,       p.bias_stride, p.bias_dtype == DType::fp32,
                   p.activation, p.clamp_low,   p.clamp_high};
  }

  // Lanes read for positions that follow one another, in lines of `rows` rows. If they go on into
  // the next line, that must go on round the banks too.
  Builder::Layout continued(Builder::Layout layout, Place tile, int rows) const {
    if (tile.image * tile.row == rows) return layout;
    layout.rows_apart = rows * down.step;
    layout.columns_apart = tile.column * across.step;
    return layout;
  }

  template <class Action>
  void for_each_phase(Action action) const {
    for (int row = 0; row < down.axis.phases; ++row) {
      for (int column = 0; column < across.axis.phases; ++column) {
        action(down.axis.taps[row].count, across.axis.taps[column].count);
      }
    }
  }

  const Operand &source, &result;
  Reach down, across;
};

void plan_partials(WeightPlan& plan, Outline& outline, int shares, int output_run) {
  const Filter& filter = plan.filter;
  const int32_t outputs = round_up(filter.outputs, output_run);
  const double size =
      1.0 * filter.rows * filter.columns.divisor * filter.inputs * filter.groups * outputs;
  const uint32_t slots = outline.workers * shares;
  outline.partial_bytes = size * slots * sizeof(float);
  outline.fits &= size * slots < 0x1p31 && size <= kSumsPerBlock * kMaxBlocksPerGrid;
  if (!outline.fits) return;
  plan.partials = {.data = nullptr,
                   .slots = slots,
                   .slot_size = static_cast<uint32_t>(size),
                   .padded_outputs = FastDivisor::of(outputs),
                   .groups = FastDivisor::of(filter.groups),
                   .inputs = FastDivisor::of(filter.inputs),
                   .is_adding_up = 0};
}

}  // namespace

Planned<DepthwisePlan> plan_depthwise(const Layer& layer, Place tile, int blocks) {
  Planned<DepthwisePlan> planned;
  DepthwisePlan& plan = planned.plan;
  Builder builder(layer, tile, planned);
  const HaloLayer halo(layer);
  halo.fill(plan, layer);
  plan.tiling = builder.tiling(ceil_div(plan.filter.outputs, kDepthwiseChannels), blocks);
  plan.source =
      builder.window(layer.view(halo.source, 0, vector_length(layer)), halo.down, halo.across,
                     halo.continued(depthwise_layout(layer), tile, kPatchRows));
  plan.result = layer.view(halo.result, 0, 2);
  const double taps = taps_of(layer.problem);
  plan.weights_start = builder.reserve(taps * kDepthwiseChannels * sizeof(float));
  plan.patches = Box::of({tile.image, tile.row / kPatchRows, tile.column / kPatchColumns});
  plan.chain_step = chain_step_of(halo.across, layer.across.filter);

  const Traits& kernel = layer.kernel;
  planned.setup_round_trips = std::ceil(taps * kDepthwiseLanes / kernel.threads);
  const double pair_bytes = 2 * size_of(layer.problem.dtype) * kernel.wave_size;
  halo.for_each_phase([&](int32_t rows, int32_t columns) {
    const double chains = rows * chains_of(columns, plan.chain_step), own_taps = rows * columns;
    builder.share_out(ceil_div(plan.patches.count, kernel.wave_size / kDepthwiseLanes),
                      260 + 70 * chains + 40 * own_taps, pair_bytes * (12 * chains + 3 * own_taps));
  });
  return planned;
}

Planned<GroupedPlan> plan_grouped(const Layer& layer, Place tile, int blocks) {
  Planned<GroupedPlan> planned;
  GroupedPlan& plan = planned.plan;
  Builder builder(layer, tile, planned);
  const Traits& kernel = layer.kernel;
  const HaloLayer halo(layer);
  halo.fill(plan, layer);
  const Filter& filter = plan.filter;
  const bool is_stem = kernel.form == Form::stem;
  const int outputs = is_stem ? kStemOutputs : kGroupedOutputs, width = outputs / kOutputFragments;
  plan.fragments_per_group =
      is_stem ? kOutputFragments : std::bit_ceil<uint32_t>(ceil_div(filter.outputs, width));
  plan.groups_per_job = smaller(kOutputFragments / plan.fragments_per_group, filter.groups);
  plan.chunks = FastDivisor::of(ceil_div(filter.outputs, outputs));
  plan.tiling =
      builder.tiling(ceil_div(filter.groups, plan.groups_per_job) * plan.chunks.divisor, blocks);
  const bool reads_whole_steps =
      !kernel.fetches_ahead && filter.inputs >= kFragment && halo.across.step == 1;
  Builder::Layout layout =
      grouped_layout(plan.groups_per_job, filter.inputs, reads_whole_steps ? 32 : 16);
  // A skew spreads the reads by itself.
  if (kernel.skews_window) {
    layout.pixel_bytes = layout.groups * ceil_div(layout.channels, kPieceChannels) * kPieceBytes;
  }
  if (tile.column % kFragment) layout = halo.continued(layout, tile, 1);
  plan.source = builder.window(grouped_view(layer, halo.source, plan.groups_per_job), halo.down,
                               halo.across, layout);
  // Unsplit, two taps are read at once from alternate banks, and so must a row's last and the next
  // row's first be.
  if (kernel.fetches_ahead && !kernel.splits_columns && plan.source.pixel_bytes == kPieceBytes) {
    planned.runs_smoothly &= (plan.source.row_bytes / kPieceBytes + layer.across.filter) % 2 == 0;
  }
  plan.result = layer.view(halo.result, plan.groups_per_job * filter.outputs, vector_length(layer));
  plan.positions = Box::of(tile);

  const double rows = kernel.positions_per_wave / kFragment;
  const double operands = is_stem ? rows + kOutputFragments : (rows + 0.5) * kOutputFragments;
  const double products = rows * kOutputFragments, sums = kernel.positions_per_wave * outputs;
  const double per_sum = (!plan.result.has_vectors ? 12.0 : is_stem ? 4.5 : 7.0) / kernel.wave_size;
  uint32_t* steps = plan.first_steps;
  Work item;
  halo.for_each_phase([&](int32_t down, int32_t across) {
    const uint32_t count =
        ceil_div(down * across * ceil_div(filter.inputs, kPieceChannels), kPiecesPerStep);
    steps[1] = steps[0] + count;
    ++steps;
    item.instructions +=
        200 + sums * per_sum + count * (is_stem ? 8 + 4 * rows + products * 2 : 8 + 9 * products);
    item.lds_bytes += (is_stem ? 2 : 10) * sums + count * operands * kFragmentBytes;
    item.matrix_flops += count * products * kFragmentFlops * width / kFragment;
  });
  const double phases = steps - plan.first_steps;
  builder.share_out(phases * ceil_div(plan.positions.count, kernel.positions_per_wave),
                    item.instructions / phases, item.lds_bytes / phases,
                    item.matrix_flops / phases);
  plan.zeros_start = builder.reserve(kVectorBytes);
  // The kernel reads one step's offsets ahead.
  plan.offsets_start = builder.reserve((*steps + 1.0) * kPiecesPerStep * sizeof(uint32_t));
  plan.weights_start = builder.reserve(1.0 * *steps * outputs * kPiecesPerStep * kPieceBytes);
  plan.places_start = builder.reserve(kernel.waves * kernel.positions_per_wave * kPlaceBytes);
  plan.bias_start = builder.reserve(outputs * sizeof(float));
  plan.sums_start = builder.reserve(is_stem ? 0 : kernel.waves * kFragment * kGroupedSumPitch);
  planned.setup_round_trips = ceil_div(*steps, kernel.waves) * (is_stem ? 2 : 1);
  return planned;
}

Planned<DepthwiseWeightPlan> plan_depthwise_weight(const Layer& layer, Place tile, int blocks) {
  Planned<DepthwiseWeightPlan> planned;
  DepthwiseWeightPlan& plan = planned.plan;
  Builder builder(layer, tile, planned);
  const Traits& kernel = layer.kernel;
  const Reach down = Reach::of(layer.down, ConvDirection::forward);
  const Reach across = Reach::of(layer.across, ConvDirection::forward);
  plan.filter = layer.filter();
  plan.row_spacing = down.axis.spacing;
  plan.column_spacing = across.axis.spacing;
  const int32_t columns = layer.across.filter, teams = kernel.threads / kDepthwiseLanes;
  plan.chain_step = chain_step_of(across, columns);
  plan.chains_per_row = chains_of(columns, plan.chain_step);
  plan.longest_chain = smaller(ceil_div(columns, plan.chain_step), kChainTaps);
  const int32_t chains = plan.chains_per_row * plan.filter.rows, sets = ceil_div(chains, teams);
  plan.chain_sets = FastDivisor::of(sets);
  plan.chains_per_job = ceil_div(chains, sets);
  plan.shares = teams / plan.chains_per_job;
  // Teams of one share read neighbouring rows, so a wave of CDNA does best with no others.
  const int32_t whole_waves = round_up(plan.chains_per_job, kernel.wave_size / kDepthwiseLanes);
  if (kernel.fetches_ahead && whole_waves * plan.shares <= teams) plan.chains_per_job = whole_waves;
  plan.tile_rows = SmallDivisor::of(tile.row);
  plan.tiling =
      builder.tiling(int64_t{sets} * ceil_div(plan.filter.outputs, kDepthwiseChannels), blocks);
  // A wave's teams read neighbouring rows, which then lie in different banks.
  Builder::Layout layout = depthwise_layout(layer);
  layout.has_odd_width = kernel.fetches_ahead && plan.chains_per_job != whole_waves;
  plan.dy = builder.window(layer.view(layer.y, 0, vector_length(layer)), {}, {}, layout);
  layout.has_odd_width = true;
  plan.x = builder.window(layer.view(layer.x, 0, vector_length(layer)), down, across, layout);
  // A row of x's. Short chains also read into it, past the last row.
  plan.zeros_bytes = (tile.column + plan.longest_chain) * across.step * layout.pixel_bytes;
  plan.zeros_start = builder.reserve(plan.zeros_bytes);
  plan_partials(plan, planned, 1, 2);

  const double runs = tile.column / kPatchColumns;
  builder.share_out(
      kernel.waves * ceil_div(tile.image * tile.row, plan.shares),
      60 + runs * (48 + 19 * plan.longest_chain),
      runs * (13 + plan.longest_chain) * 2 * size_of(layer.problem.dtype) * kernel.wave_size);
  return planned;
}

Planned<GroupedWeightPlan> plan_grouped_weight(const Layer& layer, Place tile, int blocks) {
  Planned<GroupedWeightPlan> planned;
  GroupedWeightPlan& plan = planned.plan;
  Builder builder(layer, tile, planned);
  const Traits& kernel = layer.kernel;
  const Reach down = Reach::of(layer.down, ConvDirection::forward);
  const Reach across = Reach::of(layer.across, ConvDirection::forward);
  const Filter& filter = plan.filter = layer.filter();
  plan.row_spacing = down.axis.spacing;
  plan.column_spacing = across.axis.spacing;
  plan.runs_per_tap = FastDivisor::of(ceil_div(filter.inputs, kernel.input_run));
  const int32_t bands =
      ceil_div(filter.rows * layer.across.filter * plan.runs_per_tap.divisor, kFragment);
  const int32_t panels = ceil_div(bands, kernel.bands), sets = ceil_div(panels, kernel.waves);
  const int32_t outputs = kFragment * kernel.output_run, chunks = ceil_div(filter.outputs, outputs);
  plan.panel_sets = FastDivisor::of(sets);
  plan.chunks = FastDivisor::of(chunks);
  plan.panels_per_job = ceil_div(panels, sets);
  const int32_t teams = kernel.waves / plan.panels_per_job;
  // Only whole groups lie side by side in dy.
  plan.groups_per_job = chunks > 1 ? 1 : smaller(teams, filter.groups);
  plan.shares = teams / plan.groups_per_job;
  const int groups = plan.groups_per_job;
  plan.tiling = builder.tiling(int64_t{sets} * chunks * ceil_div(filter.groups, groups), blocks);
  Builder::Layout layout = grouped_layout(groups, filter.inputs, filter.inputs >= 16 ? 32 : 16);
  if (kernel.fetches_ahead) {
    // Taps of several rows are read at once, for a few positions. A row starts where the last ends.
    const int abreast = kernel.bank_bytes / (kFragment * 2 * kernel.input_run);
    planned.runs_smoothly &= tile.column > 1 && tile.column % abreast == 0;
    layout.rows_apart = tile.column > 1 ? plan.row_spacing : 0;
    layout.columns_apart = across.span + (abreast - 1) * across.step;
  }
  plan.x = builder.window(grouped_view(layer, layer.x, groups), down, across, layout);
  // A lane group of CDNA reads a whole pixel of a stem's dy, which then needs no gap.
  const int stem_run_bytes = kernel.fetches_ahead ? kVectorBytes * 8 : 32;
  layout = grouped_layout(groups, smaller(filter.outputs, outputs),
                          kernel.output_run > 1 ? stem_run_bytes : 16);
  layout.multiple = kFragment;
  plan.dy = builder.window(grouped_view(layer, layer.y, groups), {}, {}, layout);
  const uint32_t positions = Box::of(tile).count;
  plan.zeros_start = builder.reserve(kVectorBytes);
  plan.offsets_start = builder.reserve(round_up(positions, kernel.wave_size) * sizeof(uint32_t));
  plan_partials(plan, planned, plan.shares, kernel.output_run);

  const double own_bands = smaller(bands, kernel.bands);
  const double products = own_bands * smaller(kernel.input_run, filter.inputs) * kernel.output_run;
  const double operands = own_bands * kernel.input_run + larger(kernel.output_run, 2);
  builder.share_out(ceil_div(positions, kernel.wave_size), 30, 4 * kernel.wave_size);
  builder.share_out(kernel.waves, 100, 0);
  builder.share_out(kernel.waves * ceil_div(positions, kFragment * plan.shares),
                    25 + 16 * own_bands + 4 * operands + 2 * products, operands * kFragmentBytes,
                    products * kFragmentFlops);
  return planned;
}

Planned<StemDataPlan> plan_stem_data(const Layer& layer, Place, int blocks) {
  Planned<StemDataPlan> planned;
  StemDataPlan& plan = planned.plan;
  Builder builder(layer, {}, planned);
  const Traits& kernel = layer.kernel;
  const ConvAxis& across = layer.across;
  const Filter& filter = plan.filter = layer.filter();
  plan.dy = layer.view(layer.y, 0, vector_length(layer));
  plan.dx = layer.view(layer.x, 0, 1);
  plan.down = map::AxisTaps::of(layer.down, ConvDirection::backward_data);
  plan.steps = ceil_div(filter.inputs, kStripDepth);
  plan.pairs = across.filter * filter.outputs;
  plan.row_fragments = ceil_div(plan.pairs, kFragment);
  plan.overlap = ceil_div(across.filter, across.stride) - 1;
  plan.stride = across.stride;
  plan.pad = across.pad;
  plan.channels = SmallDivisor::of(filter.outputs);
  plan.period = SmallDivisor::of(across.stride * filter.outputs);
  builder.reserve(2.0 * filter.rows * plan.steps * kStripDepth * plan.row_fragments * kFragment);
  plan.sums_start = builder.reserve(kernel.waves * (plan.pairs + 1) * kStripPitch);

  const int32_t own_pixels = kStripPixels - plan.overlap;
  const Place items{layer.images, ceil_div(across.input + across.pad, own_pixels * across.stride),
                    positions_of(layer).row};
  planned.fits &= 1.0 * items.image * items.row * items.column <= kMaxConvLength;
  if (!planned.fits) return planned;
  plan.items = Grid::of(items);
  planned.tiles = ceil_div(plan.items.count, kernel.waves);
  plan.blocks = planned.workers = smaller<uint32_t>(planned.tiles, blocks);

  const double steps = filter.rows * plan.steps, phases = plan.down.phases.divisor;
  const double products = 2 * kStripPixels / kFragment * plan.row_fragments;
  const double batches =
      ceil_div(own_pixels, kStripBatch * (kernel.wave_size / plan.period.divisor));
  const double strip_bytes = kStripPixels * kStripDepth * 2;
  // Loads of half lines take twice the time of LDS.
  builder.share_out(
      kernel.waves,
      steps * (70 + 2 * products) + phases * (200 + batches * (100 + 22 * plan.overlap)),
      steps * 2.5 * strip_bytes + phases * kStripPixels * plan.pairs * 12,
      steps * products * kFragmentFlops);
  planned.tile.cache_bytes = (kernel.waves + filter.rows) * plan.steps * strip_bytes;
  planned.tile.round_trips = steps / 2;
  planned.setup_round_trips = std::ceil(steps * 4 * kStripPairs / kernel.threads);
  return planned;
}

}  // namespace ckt::conv_detail::direct
