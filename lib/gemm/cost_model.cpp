#include "cost_model.hpp"

#include <algorithm>

#include "ckt/cpu/gemm_cost.hpp"
#include "ckt/cpu/support.hpp"

namespace ckt::gemm_detail {
namespace {

// benchmarks/cost_model.py judges these on Hopper. For other targets they are assumptions.
constexpr double kLaunchSeconds = 3e-6;
constexpr double kLoadLatencyClocks = 1200;
constexpr double kLdsBytesPerClock = 128;
constexpr double kStoreBytesPerClock = 40;
// The share of the shorter of two activities that does not hide under the longer.
constexpr double kExposed = 0.15;
// The share of the peak rate that is expected of a wave kernel.
constexpr double kWaveEfficiency = 0.6;
// Element loads that a compute unit issues per clock, when they hit its cache.
constexpr double kGatherElementsPerClock = 4;

double overlapped(double one, double other) {
  return std::max(one, other) + kExposed * std::min(one, other);
}

// Clocks for which one step of depth of one tile occupies a compute unit.
double step_clocks(const Machine& machine, const Candidate& kernel) {
  const double line_bytes = kernel.tile_k * size_of(kernel.dtype);
  const double rate = kernel.tf32                   ? machine.flops_16_bit / 2
                      : kernel.dtype == DType::fp32 ? machine.flops_fp32
                                                    : machine.flops_16_bit;
  const double efficiency = kernel.style == Style::tma ? 1 : kWaveEfficiency;
  const double matrix = 2.0 * kernel.tile_m * kernel.tile_n * kernel.tile_k / (rate * efficiency);

  // Each line is written once, and read by every wave, or warpgroup, that shares it.
  const double lds_lines =
      kernel.tile_m * (1 + kernel.wave_n) + kernel.tile_n * (1 + kernel.wave_m);
  const double lds = lds_lines * line_bytes / kLdsBytesPerClock;

  const double loaded_lines = kernel.tile_m + 1.0 * kernel.tile_n / kernel.cluster_m;
  const double loads = kernel.style == Style::gather
                           ? loaded_lines * kernel.tile_k / kGatherElementsPerClock
                           : loaded_lines * line_bytes / machine.cache_bytes;
  return overlapped(std::max(matrix, lds), loads);
}

double repack_seconds(const Machine& machine, const Lines& lines) {
  // A strided read wastes most of each sector.
  const double passes = lines.step == 1 ? 3 : 8;
  return kLaunchSeconds + passes * lines.padded_bytes() / machine.memory_bytes_per_second;
}

}  // namespace

Machine::Machine(const Target& target, int units) : compute_units(units) {
  if (target.backend == Backend::cpu) {
    if (units == 0) compute_units = cpu::thread_count();
    return;
  }
  const Row& row = target.row;
  if (units == 0) compute_units = row.integer("compute_units");
  if (row.has("units_per_die")) dies = ceil_div(compute_units, row.integer("units_per_die"));
  clocks_per_second = row.number("clock_ghz") * 1e9;
  flops_16_bit = row.number("flops_16_bit");
  flops_fp32 = row.number("flops_fp32");
  cache_bytes = row.number("cache_bytes");
  memory_bytes_per_second = row.number("memory_gb_per_second") * 1e9;
}

double estimate_seconds(const Machine& machine, const Candidate& kernel, const GemmParams& problem,
                        const Fit& fit) {
  if (kernel.style == Style::cpu) {
    return cpu::gemm_seconds(kernel.isa, kernel.packs, problem, machine.compute_units);
  }
  const int64_t clusters = std::max(machine.compute_units / kernel.cluster_m, 1);
  const int64_t rounds =
      ceil_div(kernel.tile_rows(problem) * kernel.tile_columns(problem), clusters);
  const double resident = static_cast<double>(std::clamp<int64_t>(rounds, 1, kernel.blocks_per_cu));
  const double steps = static_cast<double>(ceil_div(problem.k, kernel.tile_k));

  const double step = std::max(step_clocks(machine, kernel),
                               kLoadLatencyClocks / (kernel.steps_in_flight * resident));
  const int out_bytes = size_of(problem.epilogue.out.dtype);
  const double store = 1.0 * kernel.tile_m * kernel.tile_n * out_bytes / kStoreBytesPerClock;
  const double clocks = kLoadLatencyClocks + rounds * (steps * step + store / resident);

  const double bytes = (1.0 * problem.m + problem.n) * problem.k * size_of(kernel.dtype) +
                       1.0 * problem.m * problem.n * out_bytes;
  double seconds = kLaunchSeconds + overlapped(clocks / machine.clocks_per_second,
                                               bytes / machine.memory_bytes_per_second);
  if (fit.repacks_a) seconds += repack_seconds(machine, Lines::of_a(problem, kernel.order_a));
  if (fit.repacks_b) seconds += repack_seconds(machine, Lines::of_b(problem, kernel.order_b));
  return seconds;
}

}  // namespace ckt::gemm_detail
