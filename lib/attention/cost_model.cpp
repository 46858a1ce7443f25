#include "cost_model.hpp"

#include <cmath>

#include "ckt/map/attention_plan.hpp"
#include "cost_constants.hpp"
#include "cpu.hpp"
#include "tensors.hpp"

namespace ckt::attention_detail {
namespace {

using Kind = Schedule::Kind;

constexpr int kMaxSplits = 256;
constexpr double kMaxStateBytes = 64 << 20;
// Splits are tried that fill the chip up to this many times.
constexpr int kMaxSplitRounds = 4;
// Beyond this many rounds, the last one's idle units no longer call for any.
constexpr int kEnoughRounds = 8;
// The tiles of a sequence whose steps are counted.
constexpr int kSamples = 4;
constexpr double kForwardProducts = 2;
constexpr double kSimdsPerUnit = 4;

const PipelineCosts& costs_of(const Candidate& kernel) {
  return kernel.style == Style::tma ? kTmaCosts : kQrCosts;
}

// A tma kernel sums dq in fp32 workspace, in whole tiles. These bytes of it belong to no element.
double padding_of_dq_sums(const Candidate& kernel, const AttentionParams& p) {
  const double lines = p.is_packed() ? 1 : p.sequences;
  const double rows = lines * tiles_of_line(p, p.queries, kernel.tile_m) * kernel.tile_m;
  return (rows * kernel.head_dim - 1.0 * p.tokens() * p.head_size) * p.heads * sizeof(float);
}

double overlapped(double one, double other, double exposed) {
  return larger(one, other) + exposed * smaller(one, other);
}

double tiles_of(int32_t length, int positions, bool is_ragged) {
  if (!is_ragged || length <= 1) return ceil_div(length, positions);
  return larger(1.0, (length + (positions - 1) / 2.0) / positions);
}

// The items of one grid.
struct Work {
  double items = 0;
  double steps = 0;  // Of all.
  double most_steps = 0;
};

// `lines` of each sequence are cut into tiles of `positions` queries, or keys, and each tile steps
// through the blocks of the others that it sees.
Work work_of(const Lengths& lengths, double lines, int positions, int block, bool tiles_keys) {
  Work work;
  for (const Alike* alike : {&lengths.longest, &lengths.rest}) {
    const map::Band& band = alike->band;
    const int32_t length = tiles_keys ? band.keys : band.queries;
    if (alike->count == 0 || length == 0) continue;
    const auto steps_of = [&](int64_t tile) {
      const auto first = static_cast<int32_t>(tile * positions);
      const map::Span own{first, first + positions};
      const map::Span seen = (tiles_keys ? band.queries_of(own) : band.keys_of(own)).blocks(block);
      return static_cast<double>(seen.end - seen.begin);
    };
    const int64_t tiles = ceil_div(length, positions);
    const int64_t samples = smaller<int64_t>(tiles, kSamples);
    double sum = 0;
    double most = tiles > kSamples ? larger(steps_of(0), steps_of(tiles - 1)) : 0;
    for (int64_t i = 0; i < samples; ++i) {
      // The later half mirrors the earlier, so that a causal mask's mean comes out exact.
      const int64_t from_end = (2 * smaller(i, samples - 1 - i) + 1) * tiles / (2 * samples);
      const double steps = steps_of(2 * i < samples ? from_end : tiles - 1 - from_end);
      sum += steps;
      most = larger(most, steps);
    }
    const double items = alike->count * lines * tiles_of(length, positions, lengths.are_ragged);
    work.items += items;
    work.steps += items * sum / samples;
    work.most_steps = larger(work.most_steps, most);
  }
  return work;
}

// The keys that any query sees, of all sequences.
double seen_keys(const Lengths& lengths) {
  double keys = 0;
  for (const Alike* alike : {&lengths.longest, &lengths.rest}) {
    const map::Span seen = alike->band.keys_of(map::Span{0, alike->band.queries});
    keys += alike->count * larger(seen.end - seen.begin, 0);
  }
  return keys;
}

// Clocks for which a step occupies a unit: `held` positions against `streamed` others.
double step_clocks(const Machine& machine, const Candidate& kernel, const AttentionParams& p,
                   double held, double streamed, double products, double load_cost) {
  const PipelineCosts& costs = costs_of(kernel);
  const int bytes = size_of(kernel.dtype);
  const double rate = bytes == 4                                 ? machine.flops_fp32
                      : bytes == 1 && kernel.style == Style::tma ? machine.flops_8_bit
                                                                 : machine.flops_16_bit;
  const double scores = held * streamed;
  const double width = kernel.head_dim + kernel.head_dim_v;
  const bool is_forward = products == kForwardProducts;
  const double depth =
      width * products / 2 + (is_forward ? (kernel.column_waves - 1) * kernel.head_dim : 0);
  const double matrix = 2 * scores * depth / (rate * costs.efficiency);
  const double lds = streamed * bytes * (width + kernel.wave_m * depth) / costs.lds_bytes_per_clock;
  const double softmax =
      scores * kernel.column_waves *
      (1 / costs.scores_per_clock + (p.has_score_terms() ? 1 / costs.terms_per_clock : 0));
  const double loads =
      streamed * (p.head_size + p.v_head_size) * bytes * load_cost / machine.cache_bytes;
  const int turns = kernel.style == Style::tma ? kernel.wave_m : 1;
  const double arithmetic = overlapped(larger(matrix, lds), softmax, costs.exposed_softmax / turns);
  return overlapped(arithmetic, loads, costs.exposed_loads) *
         (kernel.score_terms ? costs.terms_kernel_cost : 1);
}

// Of `clocks` of work on each of `units`, while they move `bytes` through memory.
double phase_seconds(const Machine& machine, const PipelineCosts& costs, double clocks,
                     double units, double bytes) {
  const double rate = smaller(costs.memory_efficiency * machine.memory_bytes_per_second,
                              units * costs.memory_bytes_per_clock * machine.clocks_per_second);
  return overlapped(clocks / machine.clocks_per_second, bytes / rate, costs.exposed_memory);
}

// Of a grid that moves `bytes`, and whose items are each cut into `splits`.
double grid_seconds(const Machine& machine, const Candidate& kernel, const Work& work, double step,
                    double bytes, int splits) {
  if (work.items == 0) return 0;
  const PipelineCosts& costs = costs_of(kernel);
  const double units = machine.compute_units;
  const double items = work.items * splits;
  // With fewer waves than SIMDs some stand idle. A warpgroup has one on each.
  const double waves =
      kernel.style == Style::tma ? kSimdsPerUnit : kernel.wave_m * kernel.column_waves;
  // Of `count` items of `steps` each, of which the busiest unit has `rounds`.
  const auto seconds_of = [&](double count, double rounds, double steps) {
    const double resident = smaller<double>(std::ceil(count / units), kernel.blocks_per_cu);
    const double busy = step * larger(kSimdsPerUnit / (waves * resident), 1.0);
    const double each =
        larger(busy + costs.step_clocks / resident, costs.load_latency_clocks / resident);
    const double share = work.steps > 0 ? count * steps / work.steps : count / items;
    return phase_seconds(machine, costs, rounds * (steps * each + costs.item_clocks / resident),
                         smaller(count, units), share * bytes);
  };
  const double steps = work.steps / items;
  const double of_longest = seconds_of(1, 1, std::ceil(work.most_steps / splits));
  if (steps * splits < 0.9 * work.most_steps) {
    return larger(seconds_of(items, items / units + kUnevenTail, steps), of_longest);
  }
  // A last round on few units cannot draw on all of memory's rate.
  const double last = std::fmod(items, units * kernel.blocks_per_cu);
  return larger((items > last ? seconds_of(items - last, (items - last) / units, steps) : 0) +
                    (last > 0 ? seconds_of(last, std::ceil(last / units), steps) : 0),
                of_longest);
}

Schedule schedule_of(int splits) {
  return {.kind = splits > 1 ? Kind::split_k : Kind::data_parallel, .splits = splits};
}

}  // namespace

int64_t tiles_of_line(const AttentionParams& p, int32_t rows, int positions) {
  if (rows == 0) return 0;
  return p.is_packed() ? map::TileGrid::packed_tiles(rows, p.sequences, positions)
                       : ceil_div(rows, positions);
}

int pack_of(const Candidate& kernel, const Request& request, const Lengths& lengths) {
  const AttentionParams& p = request.problem;
  const int group = p.kv_heads ? p.heads / p.kv_heads : 1;
  // A tile of theirs has one descale factor.
  if (kernel.style == Style::tma && p.descale_q.factors.head_stride) return 1;
  int best = 1;
  double fewest = Estimate::kNever;
  for (int pack = 1; pack <= smaller(group, kernel.tile_m); ++pack) {
    if (group % pack) continue;
    const double of_longest =
        tiles_of(lengths.longest.band.queries, kernel.tile_m / pack, lengths.are_ragged);
    const double tiles = (lengths.longest.count * of_longest + lengths.rest.count) * (group / pack);
    if (tiles >= fewest) continue;
    fewest = tiles;
    best = pack;
  }
  return best;
}

double tile_flops(const Candidate& kernel, const Request& request, const Lengths& lengths) {
  const int pack = request.backward ? 1 : pack_of(kernel, request, lengths);
  const Work work =
      work_of(lengths, request.problem.heads / pack, kernel.tile_m / pack, kernel.tile_n, false);
  const PipelineCosts& costs = costs_of(kernel);
  const double products =
      request.backward ? costs.key_products + costs.query_products : kForwardProducts;
  return work.steps * kernel.tile_m * kernel.tile_n * products *
         (kernel.head_dim + kernel.head_dim_v);
}

Copies::Copies(const Request& request) {
  const AttentionParams& p = request.problem;
  const auto consider = [&](const TensorRef& tensor, const Shape& shape) {
    if (shape.is_empty() || has_vector_rows(tensor, shape)) return;
    const Lines lines = lines_of(tensor, shape);
    ++count;
    bytes += lines.padded_bytes() * (lines.step == 1 || lines.pitch == 1 ? 2.3 : 8);
  };
  // The rotary embedding writes its own copy.
  if (!request.cached || !request.cached->rotary.pairs) consider(p.q, shape_of_q(p));
  if (request.cached) return;
  consider(p.k, shape_of_k(p));
  consider(p.v, shape_of_v(p));
  if (request.backward) consider(request.backward->dout, shape_of_out(p));
}

CostModel::CostModel(const Machine& machine, const Request& request)
    : machine_(machine), request_(request), lengths_(request) {
  if (machine.backend == Backend::cpu) return;
  const AttentionParams& p = request.problem;
  const Copies copies(request);
  int helpers = copies.count;
  double elements = 0;
  if (request.backward) {
    ++helpers;
    elements = 2.0 * p.tokens() * p.heads * p.v_head_size;
  } else if (request.cached) {
    const Shape added = shape_of_new(p, p.head_size + p.v_head_size);
    elements = 2.0 * added.entries * added.heads * added.rows * added.columns;
    if (request.cached->rotary.pairs) elements += 2.0 * p.tokens() * p.heads * p.head_size;
    helpers += elements > 0;
    if (!has_vector_rows(p.k, shape_of_k(p)) || !has_vector_rows(p.v, shape_of_v(p))) {
      load_cost_ = kElementLoadCost;
    }
  }
  preparation_seconds_ =
      kStartSeconds + helpers * kHelperSeconds +
      (copies.bytes + elements * size_of(p.q.dtype)) / machine.memory_bytes_per_second;
}

Estimate CostModel::estimate(const Candidate& kernel, const Schedule& wanted) const {
  if (kernel.style == Style::cpu) {
    return cpu_estimate(kernel, request_, wanted, machine_.compute_units);
  }
  return request_.backward ? backward(kernel) : forward(kernel, wanted);
}

Estimate CostModel::forward(const Candidate& kernel, const Schedule& wanted) const {
  const AttentionParams& p = request_.problem;
  const int pack = pack_of(kernel, request_, lengths_);
  const int positions = kernel.tile_m / pack;
  const double lines = p.heads / pack;
  const double of_one_sequence = lines * tiles_of_line(p, p.queries, positions);
  if (of_one_sequence > kMaxItems) return {};

  const Work work = work_of(lengths_, lines, positions, kernel.tile_n, false);
  const double step =
      step_clocks(machine_, kernel, p, kernel.tile_m, kernel.tile_n, kForwardProducts, load_cost_);
  const double rows = 1.0 * p.tokens() * p.heads;
  const double bytes = (rows + seen_keys(lengths_) * p.kv_heads) * (p.head_size + p.v_head_size) *
                       size_of(kernel.dtype);
  const double state_bytes = rows * (state_pitch(p) + 2) * sizeof(float);
  const auto estimate_with = [&](int splits) {
    const double merge =
        kMergeSeconds + kStatePasses * splits * state_bytes / machine_.memory_bytes_per_second;
    const double main = grid_seconds(machine_, kernel, work, step, bytes, splits);
    return Estimate{preparation_seconds_ + main + (splits > 1 ? merge : 0), schedule_of(splits)};
  };
  if (wanted.kind == Kind::data_parallel || !request_.has_scores()) return estimate_with(1);

  double most = smaller(ceil_div(request_.most_keys(), kernel.tile_n), kMaxSplits);
  most = smaller(most, smaller(kMaxStateBytes / state_bytes, kMaxItems / of_one_sequence));
  const auto clamped = [&](double splits) {
    return static_cast<int>(larger(smaller(splits, most), 1.0));
  };
  if (wanted.kind == Kind::split_k) return estimate_with(clamped(wanted.splits));

  Estimate best = estimate_with(1);
  most = smaller(most, work.most_steps);
  // As if all the steps were in items as long as the longest.
  const double long_items = work.steps / larger(work.most_steps, 1.0);
  if (long_items > 1.0 * kEnoughRounds * machine_.compute_units * kernel.blocks_per_cu) return best;
  int tried = 1;
  for (int rounds = 1; rounds <= larger(kMaxSplitRounds, kernel.blocks_per_cu); ++rounds) {
    // If the items fill it already, a few splits shorten their last round.
    const int splits =
        clamped(rounds * larger(machine_.compute_units / larger(long_items, 1.0), 1.0));
    if (splits == tried) continue;
    tried = splits;
    // Fewer do as well where the longest part stays the same.
    const auto steps = static_cast<int>(work.most_steps);
    const Estimate estimate = estimate_with(ceil_div(steps, ceil_div(steps, splits)));
    if (estimate.seconds < kSplitMargin * best.seconds) best = estimate;
  }
  return best;
}

Estimate CostModel::backward(const Candidate& kernel) const {
  const AttentionParams& p = request_.problem;
  if (1.0 * p.kv_heads * tiles_of_line(p, p.keys, kernel.key_tile) +
          1.0 * p.heads * tiles_of_line(p, p.queries, kernel.query_tile) >
      kMaxItems) {
    return {};
  }
  const PipelineCosts& costs = costs_of(kernel);
  const double group = p.kv_heads ? p.heads / p.kv_heads : 0;
  Work of_keys = work_of(lengths_, p.kv_heads, kernel.key_tile, kernel.query_step, true);
  of_keys.steps *= group;
  of_keys.most_steps *= group;
  const double bytes = 2 * (1.0 * p.tokens() * p.heads + seen_keys(lengths_) * p.kv_heads) *
                       (p.head_size + p.v_head_size) * size_of(kernel.dtype);
  const auto seconds_of = [&](const Work& work, int held, int streamed, double products) {
    const double share = products / (costs.key_products + costs.query_products);
    const double step = step_clocks(machine_, kernel, p, held, streamed, products, 1);
    return grid_seconds(machine_, kernel, work, step, share * bytes, 1);
  };
  double seconds = seconds_of(of_keys, kernel.key_tile, kernel.query_step, costs.key_products);
  if (costs.query_products > 0) {
    seconds += seconds_of(work_of(lengths_, p.heads, kernel.query_tile, kernel.key_step, false),
                          kernel.query_tile, kernel.key_step, costs.query_products);
  }
  if (request_.backward->deterministic) seconds *= costs.deterministic_cost;
  if (kernel.style == Style::tma) {
    seconds += kDqSumPasses * padding_of_dq_sums(kernel, p) / machine_.memory_bytes_per_second;
  }
  return {preparation_seconds_ + seconds, schedule_of(1)};
}

}  // namespace ckt::attention_detail
