#include "cost_model.hpp"

#include "cpu_planner.hpp"

namespace ckt::gemm_detail {
namespace {

using Kind = Schedule::Kind;

constexpr double kCopyLaunchSeconds = 3e-6;
// On an H200 such kernels took 1.13 times as long at 4096³, and up to 1.7 times at 1024³.
constexpr double kSlowTranspositionCost = 1.25;

double copy_seconds(const Machine& machine, const Lines& lines, DType dtype) {
  // A strided read wastes most of each sector.
  const double reads = lines.step == 1 || lines.pitch == 1 ? 1.3 : 7;
  const double passes = reads + 1.0 * size_of(dtype) / lines.element_bytes;
  return kCopyLaunchSeconds + passes * lines.padded_bytes() / machine.memory_bytes_per_second;
}

// Operands that are read, and results that are written, once each.
double memory_bytes(const Candidate& kernel, const GemmParams& problem) {
  const auto held = [&](const MatrixRef& matrix) {
    return (matrix.batch_strides[0] ? 1.0 * problem.batch[0] : 1) *
           (matrix.batch_strides[1] ? problem.batch[1] : 1);
  };
  const double results = problem.offsets ? 1 : 1.0 * problem.batch[0] * problem.batch[1];
  const double lines = held(problem.a) * problem.m + held(problem.b) * problem.n;
  return lines * problem.k * size_of(kernel.dtype) +
         results * problem.m * problem.n * size_of(problem.epilogue.out.dtype);
}

// With offsets, as if the groups' ends fell anywhere.
double tiles_of(const Candidate& kernel, const GemmParams& problem) {
  const double rows = kernel.tile_rows(problem);
  const double groups = smaller(problem.batch[0], problem.m);
  return kernel.tile_columns(problem) * (problem.offsets
                                             ? larger(groups, rows + (groups - 1) / 2)
                                             : rows * problem.batch[0] * problem.batch[1]);
}

void estimate_groups(const Machine& machine, const Candidate& kernel, const Request& request,
                     Evaluation& evaluation) {
  // As that many tiles of the mean depth.
  GemmParams typical = request.problems.front();
  double tiles = 0, depth = 0, bytes = 0;
  for (const GemmParams& problem : request.problems) {
    tiles += tiles_of(kernel, problem);
    depth += tiles_of(kernel, problem) * problem.k;
    bytes += memory_bytes(kernel, problem);
    typical.m = larger(typical.m, problem.m);
  }
  typical.k = static_cast<int64_t>(depth / larger(tiles, 1.0));
  const tiled::TileCosts costs(machine, kernel, shape_of(kernel, typical));
  evaluation.schedule = {.kind = Kind::data_parallel, .persistent = true};
  evaluation.seconds += costs.seconds(tiles, bytes);
}

void estimate_one(const Machine& machine, const Candidate& kernel, const Request& request,
                  Evaluation& evaluation) {
  const GemmParams& problem = request.problems.front();
  const Estimate estimate =
      tiled::TileCosts(machine, kernel, shape_of(kernel, problem))
          .estimate(tiles_of(kernel, problem), memory_bytes(kernel, problem), request.schedule);
  evaluation.schedule = estimate.schedule;
  evaluation.seconds += estimate.seconds;
}

}  // namespace

Evaluation evaluate(const Machine& machine, const Candidate& kernel, const Request& request) {
  Evaluation evaluation;
  for (const GemmParams& problem : request.problems) {
    const Fit fit = kernel.fit(problem, request);
    if (fit.refusal != Refusal::none) return {fit.refusal, &problem};
    evaluation.copies += fit.copies_a + fit.copies_b;
    const auto add_copy = [&](const Lines& lines) {
      evaluation.seconds += copy_seconds(machine, lines, kernel.dtype);
      evaluation.transposes |= kernel.style != Style::gather && lines.has_other_order();
    };
    if (fit.copies_a) add_copy(lines_of_a(problem, kernel.order_a));
    if (fit.copies_b) add_copy(lines_of_b(problem, kernel.order_b));
  }
  if (kernel.style == Style::cpu) {
    evaluation.schedule = cpu_schedule(kernel, request);
    evaluation.seconds = cpu_seconds(kernel, request, evaluation.schedule, machine.compute_units);
  } else if (request.is_grouped()) {
    estimate_groups(machine, kernel, request, evaluation);
  } else {
    estimate_one(machine, kernel, request, evaluation);
  }
  return evaluation;
}

tiled::Shape shape_of(const Candidate& kernel, const GemmParams& problem) {
  return {.m = problem.m,
          .k = problem.k,
          .pitch_a = kernel.order_a == 'r' ? problem.k : problem.m,
          .pitch_b = kernel.order_b == 'c' ? problem.k : problem.n,
          .out_bytes = 1.0 * size_of(problem.epilogue.out.dtype),
          .stores_plainly = only_scales(problem.epilogue) && !problem.offsets && problem.n % 8 == 0,
          .step_cost = kernel.transposes_slowly ? kSlowTranspositionCost : 1};
}

}  // namespace ckt::gemm_detail
