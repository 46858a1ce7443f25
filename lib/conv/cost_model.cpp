#include "cost_model.hpp"

#include "ckt/host/tile_plans.hpp"
#include "cpu.hpp"
#include "hopper.hpp"
#include "implicit_gemm.hpp"
#include "narrow.hpp"
#include "parts.hpp"

namespace ckt::conv_detail {
namespace {

Evaluation refused(const char* reason) { return {{}, reason}; }

// Each tensor passes through memory once, however many taps meet an element.
double memory_bytes(const Candidate& kernel, const ConvParams& part, uint32_t phases) {
  // A stride may step over positions that no tap meets.
  double touched = part.images;
  for (const ConvAxis& axis : part.axes) {
    touched *= part.direction == ConvDirection::backward_data
                   ? axis.input
                   : smaller<double>(axis.input, 1.0 * axis.output * axis.filter);
  }
  const double passes_over_y =
      1 + costs_of(kernel).phase_rereads * (smaller<double>(phases, taps_of(part)) - 1);
  return (touched * part.channels + passes_over_y * output_pixels(part) * part.filters +
          taps_of(part) * part.channels * part.filters) *
         part.groups * size_of(part.dtype);
}

// As tiles of the mean depth, but no sooner than those of the deepest phase are done.
double seconds_of_phases(const Machine& machine, const Candidate& kernel, const ConvParams& part,
                         const ImplicitGemm& implicit, double bytes) {
  const double phases = implicit.geometry.phases;
  tiled::Shape mean = implicit.shape;
  mean.k = smaller<double>(taps_of(part) * implicit.geometry.tap_pitch.divisor / phases, mean.k);
  return larger(
      tiled::TileCosts(machine, kernel, mean).seconds(implicit.tiles, bytes),
      tiled::TileCosts(machine, kernel, implicit.shape).seconds(implicit.tiles / phases, bytes));
}

Evaluation evaluate_part(const Machine& machine, const Candidate& kernel, const ConvParams& part,
                         const Schedule& wanted, bool is_summed) {
  const ImplicitGemm implicit(kernel, part);
  if (implicit.tiles > tiled::kMaxTiles) {
    return refused("its 31-bit tile numbers cannot cover the problem");
  }
  if (kernel.style == Style::tma) {
    if (const char* reason = hopper_refusal(kernel, part, implicit.geometry))
      return refused(reason);
  }
  const double bytes = memory_bytes(kernel, part, implicit.geometry.phases);
  const tiled::TileCosts costs(machine, kernel, implicit.shape);
  Schedule schedule = wanted;
  if (is_summed && wanted.kind != Schedule::Kind::split_k) {
    schedule.splits = tiled::workers_of(machine, kernel) / implicit.tiles;
  }
  schedule = allowed_schedule(kernel, implicit, schedule, is_summed);
  if (implicit.geometry.phases == 1) return {costs.estimate(implicit.tiles, bytes, schedule)};
  return {{seconds_of_phases(machine, kernel, part, implicit, bytes), schedule}};
}

Evaluation evaluate_implicit(const Machine& machine, const Candidate& kernel,
                             const ConvParams& problem, const Schedule& wanted) {
  if (const char* reason = size_refusal(kernel, problem)) return refused(reason);
  const Placement placement(kernel, problem);
  const ConvParams placed = placement.placed();
  const bool is_summed =
      problem.direction == ConvDirection::backward_weight && needs_cutting(placed, kMaxPixels);
  Evaluation all{{0, wanted}};
  // The first part's schedule serves the others too, which are about as large.
  for_each_part(placed, kMaxPixels, [&](const ConvParams& part) {
    if (all.refusal) return;
    const Evaluation one =
        evaluate_part(machine, kernel, collapsed(part), all.estimate.schedule, is_summed);
    all = {{all.estimate.seconds + one.estimate.seconds, one.estimate.schedule}, one.refusal};
  });
  for (const Placed& input : placement.inputs) {
    if (!input.copy) continue;
    all.estimate.seconds += copy_seconds(machine, input.given, *input.copy);
    ++all.copied_inputs;
  }
  if (const Placed& result = placement.result; result.copy) {
    all.estimate.seconds += copy_seconds(machine, *result.copy, result.given);
    all.copies_result = true;
  }
  return all;
}

}  // namespace

Evaluation evaluate(const Machine& machine, const Candidate& kernel, const Request& request,
                    const Schedule& wanted) {
  const ConvParams& problem = request.problem;
  if (kernel.style == Style::cpu) {
    if (const char* reason = cpu_refusal(kernel, request)) return refused(reason);
    return {cpu_estimate(kernel, request, wanted, machine.compute_units)};
  }
  if (kernel.tf32 && !request.options.allow_tf32) {
    return refused("it rounds to tf32, which needs allow_tf32=True");
  }
  // The kernel is not launched, so any will do.
  if (has_no_products(problem)) {
    const Tensor result = result_of(problem);
    return {{copy_seconds(machine, result, result), {.kind = Schedule::Kind::data_parallel}}};
  }
  if (kernel.style != Style::direct) return evaluate_implicit(machine, kernel, problem, wanted);
  if (const char* reason = narrow_refusal(kernel, request)) return refused(reason);
  return {narrow_estimate(machine, kernel, request, wanted)};
}

}  // namespace ckt::conv_detail
