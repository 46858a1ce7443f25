// Chooses a `direct` kernel's tile by a model of its time, and launches it.
#include "narrow.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "narrow_plans.hpp"

namespace ckt::conv_detail {
namespace direct {
namespace {

using narrow::Place;

// Fitted to an H100, over many tiles of 19 layers. Other targets are assumed to be like it.
constexpr double kRoundTripClocks = 1150;
constexpr double kClocksPerLoneInstruction = 2.5;
constexpr double kLdsBytesPerClock = 128;
constexpr double kMatrixEfficiency = 0.6;
constexpr double kMemoryEfficiency = 0.9;
constexpr double kLaunchSeconds = 4e-6, kAddingUpSeconds = 5e-6;
// The model knows little of what CDNA's stalls cost, so a tile that has some must lead by this
// much.
constexpr double kStallingTileFactor = 1.25;

// Between the greater of two times and their sum: they overlap, but not wholly.
double overlapped(double a, double b) { return std::sqrt(a * a + b * b); }

double seconds_of(const Machine& machine, const Layer& layer, const Outline& outline) {
  if (!outline.fits) return Estimate::kNever;
  const Work& work = outline.tile;
  // Four SIMDs, of which one of CDNA takes four clocks over an instruction.
  const double issue = work.instructions * (layer.kernel.wave_size == 64 ? 1 : 0.25);
  const double matrix = work.matrix_flops / (machine.flops_16_bit * kMatrixEfficiency);
  const double busy = overlapped(
      overlapped(issue, matrix),
      overlapped(work.lds_bytes / kLdsBytesPerClock, work.cache_bytes / machine.cache_bytes));
  const double alone = work.round_trips * kRoundTripClocks +
                       larger(larger(busy, work.longest_wave * kClocksPerLoneInstruction),
                              work.hidden_round_trips * kRoundTripClocks);
  const auto round_clocks = [&](double workers) {
    const double blocks = std::ceil(workers * outline.jobs / machine.compute_units);
    return overlapped(blocks * busy, std::ceil(blocks / layer.kernel.blocks_per_cu) * alone);
  };
  const double clocks = (outline.setup_round_trips + work.hidden_round_trips) * kRoundTripClocks +
                        outline.tiles / outline.workers * round_clocks(outline.workers) +
                        round_clocks(outline.tiles % outline.workers);
  const double rate = machine.memory_bytes_per_second * kMemoryEfficiency;
  const double memory = (layer.x.used.bytes() + layer.y.used.bytes()) / rate;
  const double adding_up =
      outline.partial_bytes > 0 ? kAddingUpSeconds + 2 * outline.partial_bytes / rate : 0;
  return kLaunchSeconds + overlapped(clocks / machine.clocks_per_second, memory) + adding_up;
}

// Calls action(length) for lengths that cut `whole` into nearly equal parts of whole units, the
// shortest first, until it returns false.
template <class Action>
void for_each_length(int32_t whole, int32_t unit, Action action) {
  const int32_t units = ceil_div(whole, unit);
  for (int32_t most = 1, last = 0; last < units && most <= 1024; most += ceil_div(most, 4)) {
    const int32_t length = ceil_div(units, ceil_div(units, most));
    if (length > last && !action(length * unit)) return;
    last = length;
  }
}

Place least_tile(const Layer& layer) {
  if (layer.kernel.form != Form::depthwise) return {1, 1, 1};
  return {1, layer.is(ConvDirection::backward_weight) ? 1 : narrow::kPatchRows,
          narrow::kPatchColumns};
}

template <class Planner>
Place search(const Machine& machine, const Layer& layer, Planner planner, int blocks) {
  const Place all = positions_of(layer), unit = least_tile(layer);
  Place best = unit;
  double least = Estimate::kNever;
  // What is larger than a tile that does not fit is not tried.
  const auto fits = [&](Place tile) {
    const auto planned = planner(layer, tile, blocks);
    const double seconds =
        seconds_of(machine, layer, planned) * (planned.runs_smoothly ? 1 : kStallingTileFactor);
    if (seconds < least) least = seconds, best = tile;
    return seconds < Estimate::kNever;
  };
  for_each_length(all.column, unit.column, [&](int32_t columns) {
    for_each_length(all.row, unit.row, [&](int32_t rows) {
      if (rows < all.row) return fits({1, rows, columns});
      for_each_length(all.image, 1, [&](int32_t images) { return fits({images, rows, columns}); });
      return false;
    });
    return true;
  });
  return best;
}

using LayerKey = std::array<int64_t, 28>;
constexpr size_t kMostKept = 1024;
thread_local std::map<LayerKey, Place> kept_tiles;

// A search takes far longer than a launch, so its answers are kept.
template <class Search>
Place kept_tile(const LayerKey& key, Search search) {
  if (const auto found = kept_tiles.find(key); found != kept_tiles.end()) return found->second;
  const Place tile = search();
  const auto after = std::next(kept_tiles.emplace(key, tile).first);
  // A full cache keeps its size. If a layer in use goes, its return pushes out the next one.
  if (kept_tiles.size() > kMostKept) {
    kept_tiles.erase(after == kept_tiles.end() ? kept_tiles.begin() : after);
  }
  return tile;
}

template <class Planner>
auto best_plan(const Machine& machine, const Layer& layer, Planner planner) {
  const int blocks = machine.compute_units * layer.kernel.blocks_per_cu;
  if constexpr (kSameType<Planner, decltype(&plan_stem_data)>) return planner(layer, {}, blocks);
  const ConvParams& p = layer.problem;
  LayerKey key{
      reinterpret_cast<intptr_t>(&layer.kernel), blocks, p.images, p.groups, p.channels, p.filters};
  auto next = key.begin() + 6;
  for (const ConvAxis& a : {layer.down, layer.across}) {
    next = std::ranges::copy(std::array{a.input, a.output, a.filter, a.stride, a.dilation, a.pad},
                             next)
               .out;
  }
  for (const Tensor& t : {layer.x.used, layer.y.used}) {
    const int64_t misalignment = reinterpret_cast<uintptr_t>(t.data) % kVectorBytes;
    next = std::ranges::copy(std::array{t.entry_stride, t.axis_strides[1], t.axis_strides[2],
                                        t.channel_stride, misalignment},
                             next)
               .out;
  }
  const Place tile = kept_tile(key, [&] { return search(machine, layer, planner, blocks); });
  return planner(layer, tile, blocks);
}

// Calls action(the kernel's planner).
template <class Action>
auto with_planner(const Layer& layer, Action action) {
  const Form form = layer.kernel.form;
  if (layer.is(ConvDirection::backward_weight)) {
    return form == Form::depthwise ? action(&plan_depthwise_weight) : action(&plan_grouped_weight);
  }
  if (form == Form::depthwise) return action(&plan_depthwise);
  const bool is_stem_data = form == Form::stem && layer.is(ConvDirection::backward_data);
  return is_stem_data ? action(&plan_stem_data) : action(&plan_grouped);
}

// Null in backward weight.
Operand* result_operand(Layer& layer) {
  return layer.is(ConvDirection::forward)         ? &layer.y
         : layer.is(ConvDirection::backward_data) ? &layer.x
                                                  : nullptr;
}

}  // namespace
}  // namespace direct

const char* narrow_refusal(const Candidate& kernel, const Request& request) {
  const auto& traits = direct::Traits::of(*kernel.kernel);
  if (const char* refusal = direct::shape_refusal(traits, request.problem)) return refusal;
  const direct::Layer layer(traits, request.problem);
  if (!layer.is_addressable()) return "a row has 2^31 elements or more";
  const bool fits = direct::with_planner(
      layer, [&](auto planner) { return planner(layer, direct::least_tile(layer), 1).fits; });
  return fits ? nullptr : "the weights and the smallest tile with its halo do not fit its LDS";
}

Estimate narrow_estimate(const Machine& machine, const Candidate& kernel, const Request& request,
                         const Schedule&) {
  direct::Layer layer(direct::Traits::of(*kernel.kernel), request.problem);
  double seconds = direct::with_planner(layer, [&](auto planner) {
    return direct::seconds_of(machine, layer, direct::best_plan(machine, layer, planner));
  });
  for (const direct::Operand* each : {&layer.x, &layer.y}) {
    if (!each->is_copy) continue;
    seconds += each == direct::result_operand(layer)
                   ? copy_seconds(machine, each->copy(), each->given)
                   : copy_seconds(machine, each->given, each->copy());
  }
  return {seconds, {.kind = Schedule::Kind::data_parallel, .persistent = true}};
}

void launch_narrow(Launches& launches, const Machine& machine, const Candidate& kernel,
                   const Request& request, const Schedule&) {
  direct::Layer layer(direct::Traits::of(*kernel.kernel), request.problem);
  const direct::Operand* result = direct::result_operand(layer);
  for (direct::Operand* each : {&layer.x, &layer.y}) {
    if (!each->is_copy) continue;
    each->used = allocated(launches, each->used);
    if (each != result) add_copy(launches, each->given, each->copy());
  }
  direct::with_planner(layer, [&](auto planner) {
    auto planned = direct::best_plan(machine, layer, planner);
    auto& plan = planned.plan;
    if constexpr (requires { plan.partials; }) {
      plan.partials.data =
          static_cast<float*>(launches.allocate(static_cast<size_t>(planned.partial_bytes)));
    }
    launches.add(*kernel.kernel, planned.jobs * planned.workers, plan);
    if constexpr (requires { plan.partials; }) {
      plan.partials.is_adding_up = 1;
      launches.add(*kernel.kernel, ceil_div(plan.partials.slot_size, narrow::kSumsPerBlock), plan,
                   true);
    }
  });
  if (result && result->is_copy) add_copy(launches, result->copy(), result->given);
}

}  // namespace ckt::conv_detail
