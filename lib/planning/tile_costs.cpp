#include "ckt/host/tile_costs.hpp"

#include <algorithm>
#include <cmath>

#include "ckt/core/helper_params.hpp"
#include "ckt/map/gemm_plan.hpp"

namespace ckt::tiled {
namespace {

// Fitted to the times that benchmarks/cost_model.py took on an H100, with a cold cache. For other
// targets they are assumptions.
constexpr double kStartSeconds = 7e-6;
constexpr double kClusterSeconds = 0.5e-6;
constexpr double kReduceSeconds = 2.2e-6;
constexpr double kSecondsPerSplit = 0.05e-6;
constexpr double kLoadLatencyClocks = 1200;
// Hopper's barriers and its issuing of loads and products take this long, however small the tile.
constexpr double kLeastTmaStepClocks = 180;
constexpr double kItemClocks = 500;
constexpr double kLdsBytesPerClock = 140;
constexpr double kStoreBytesPerClock = 27;
constexpr double kMemoryEfficiency = 0.86;
// Writing a byte of partial sums and reading it back, against one pass over memory.
constexpr double kPartialPasses = 1.3;
// The share of the shorter of two activities that does not hide under the longer.
constexpr double kExposedLoads = 0.16;
constexpr double kExposedMemory = 0.21;
// The share of idle units' time that the others gain, in clock rate and in cache bandwidth.
constexpr double kIdleGain = 0.22;
// After this many rounds the chip is at its power limit, and idle units give back more.
constexpr double kRoundsToPowerLimit = 8;
constexpr double kIdleGainAtPowerLimit = 0.6;
// Loads of lines that start off a cache line, and off a sector.
constexpr double kOffLineCost = 1.55;
constexpr double kOffSectorCost = 2.3;
// A helper shares no operand with its neighbours.
constexpr double kHelperCost = 1.2;
// A stage is refilled late where there are only three, or where a cluster sums each step. The
// widest tile makes up for that with the energy that it saves.
constexpr double kLateRefillCost = 1.03;
// Hopper's general epilogue, against that in registers.
constexpr double kGeneralStoreCost = 3;
// The share of the peak rate that is expected of a wave kernel.
constexpr double kWaveEfficiency = 0.6;
// An assumption: waves that issue their own loads hide fewer of them than a copy engine does,
// unless they take turns.
constexpr double kExposedWaveLoads = 0.5;
// Element loads that a compute unit issues per clock, when they hit its cache.
constexpr double kGatherElementsPerClock = 4;
// Sharing tiles takes workspace and a launch, so it must gain more than noise.
constexpr double kSharingMargin = 0.97;

double overlapped(double one, double other, double exposed) {
  return std::max(one, other) + exposed * std::min(one, other);
}

double alignment_cost(int64_t pitch, int element_bytes) {
  // A copy would have the pitch of whole vectors.
  const uint64_t bytes = round_up<uint64_t>(pitch * element_bytes, kVectorBytes);
  return bytes % 32 ? kOffSectorCost : (bytes % 128 ? kOffLineCost : 1);
}

// Clocks for which one step of depth of one tile occupies a compute unit.
double step_clocks(const Machine& machine, const Tiling& kernel, const Shape& shape) {
  const int bytes = size_of(kernel.dtype);
  const double line_bytes = kernel.tile_k * bytes;
  const double rate = kernel.tf32  ? machine.flops_16_bit / 2
                      : bytes == 4 ? machine.flops_fp32
                      : bytes == 2 ? machine.flops_16_bit
                                   : machine.flops_8_bit;
  const bool by_tma = kernel.style == Style::tma;
  const double matrix =
      2.0 * kernel.tile_m * kernel.tile_n * kernel.tile_k / (rate * (by_tma ? 1 : kWaveEfficiency));

  // Each line is written once, and read by every wave, or warpgroup, that shares it.
  const double lds_lines = kernel.tile_m * (1 + kernel.wave_n) +
                           (kernel.needs_shuffled_b ? 0 : kernel.tile_n * (1 + kernel.wave_m));
  const double lds = lds_lines * line_bytes / kLdsBytesPerClock;

  const double of_a = smaller<double>(kernel.tile_m, shape.m);
  const double of_b = 1.0 * kernel.tile_n / kernel.cluster_m;
  const double loads = kernel.style == Style::gather
                           ? (of_a + of_b) * kernel.tile_k / kGatherElementsPerClock
                           : (of_a * alignment_cost(shape.pitch_a, bytes) +
                              of_b * alignment_cost(shape.pitch_b, bytes)) *
                                 line_bytes * shape.load_cost / machine.cache_bytes;
  const bool refills_late = by_tma && ((kernel.steps_in_flight < 3 && kernel.tile_n <= 256) ||
                                       (kernel.cluster_m > 1 && is_byte_float(kernel.dtype)));
  const double exposed = by_tma || kernel.takes_turns ? kExposedLoads : kExposedWaveLoads;
  const double busiest = std::max({matrix, lds, by_tma ? kLeastTmaStepClocks : 0});
  return overlapped(busiest, loads, exposed) * (refills_late ? kLateRefillCost : 1) *
         shape.step_cost;
}

bool stores_slowly(const Tiling& kernel, const Shape& shape) {
  return kernel.style == Style::tma && map::is_lean(kernel.tile_m, kernel.tile_n) &&
         !shape.stores_plainly;
}

}  // namespace

TileCosts::TileCosts(const Machine& machine, const Tiling& kernel, const Shape& shape)
    : machine_(machine),
      kernel_(kernel),
      clusters_(larger(machine.compute_units / kernel.cluster_m, 1)),
      steps_(kernel.steps(shape.k)),
      step_clocks_(step_clocks(machine, kernel, shape)),
      elements_(smaller<double>(kernel.tile_m, shape.m) * kernel.tile_n),
      out_bytes_(shape.out_bytes * (stores_slowly(kernel, shape) ? kGeneralStoreCost : 1)) {}

double TileCosts::piece_clocks(double bytes) const {
  return kItemClocks + elements_ * bytes / kStoreBytesPerClock;
}

double TileCosts::clocks(double units, double steps, double bytes) const {
  const double rounds = std::ceil(units / clusters_);
  const double resident = std::clamp<double>(rounds, 1, kernel_.blocks_per_cu);
  const double step =
      std::max(step_clocks_, kLoadLatencyClocks / (kernel_.steps_in_flight * resident));
  const double gain = rounds > kRoundsToPowerLimit ? kIdleGainAtPowerLimit : kIdleGain;
  return (rounds - gain * (rounds - units / clusters_)) *
         (steps * step + piece_clocks(bytes) / resident);
}

double TileCosts::slot_seconds() const {
  return kPartialPasses * 4 * elements_ * kernel_.cluster_m / machine_.memory_bytes_per_second;
}

map::Partition TileCosts::partition(uint32_t tiles, const Schedule& schedule) const {
  if (schedule.kind == Schedule::Kind::split_k) {
    return map::Partition::split_k(tiles, steps_, smaller(schedule.splits, kMaxSharers));
  }
  const uint32_t workers = workers_of(machine_, kernel_);
  const double shared = tiles % workers;
  if (schedule.kind != Schedule::Kind::stream_k || shared == 0) {
    return map::Partition::data_parallel(tiles, steps_);
  }
  // Each further split shortens the products less, and costs as much as the first.
  const double tile_seconds = steps_ * step_clocks_ / machine_.clocks_per_second;
  const double best =
      std::round(std::sqrt(tile_seconds / (shared * slot_seconds() + kSecondsPerSplit)));
  const double sharers = std::min<double>(shared * std::max(std::min<double>(best, steps_), 2.0),
                                          smaller<int>(workers, kMaxSharers));
  return map::Partition::stream_k(tiles, steps_, workers, sharers, piece_clocks(4) / step_clocks_,
                                  kHelperCost);
}

double TileCosts::with_memory(double clocks, double bytes) const {
  const double memory = bytes / (kMemoryEfficiency * machine_.memory_bytes_per_second);
  return kStartSeconds + (kernel_.cluster_m > 1 ? kClusterSeconds : 0) +
         overlapped(clocks / machine_.clocks_per_second, memory, kExposedMemory);
}

double TileCosts::seconds(double whole_tiles, double bytes) const {
  return with_memory(clocks(whole_tiles, steps_, out_bytes_), bytes);
}

double TileCosts::seconds(const map::Partition& partition, double bytes) const {
  if (partition.shared_tiles == 0) return seconds(partition.whole_tiles, bytes);
  // The helpers were given as much as they can do meanwhile, and read it all from memory.
  const double units = 1.0 * partition.shared_tiles * partition.splits + partition.helpers;
  const double all = clocks(partition.whole_tiles, steps_, out_bytes_) +
                     clocks(units, partition.head_runs.begin(1), 4);
  const double slots = units + (partition.helpers ? partition.shared_tiles : 0);
  const double reread = 1.0 * partition.shared_tiles * partition.tail_steps * kernel_.tile_k *
                        size_of(kernel_.dtype) *
                        (elements_ / kernel_.tile_n * kernel_.cluster_m + kernel_.tile_n);
  return with_memory(all, bytes + reread) + kReduceSeconds + partition.splits * kSecondsPerSplit +
         slots * slot_seconds();
}

Estimate TileCosts::estimate(double all_tiles, double bytes, const Schedule& wanted) const {
  using Kind = Schedule::Kind;
  const auto tiles = static_cast<uint32_t>(smaller(all_tiles, 0x1p31));
  if (wanted.kind != Kind::automatic) return {seconds(partition(tiles, wanted), bytes), wanted};
  // Hopper's ring of stages runs on from tile to tile. Other kernels gain nothing by staying.
  const bool persistent = kernel_.style == Style::tma;
  Estimate best{seconds(all_tiles, bytes), {.kind = Kind::data_parallel, .persistent = persistent}};
  const double worthwhile = kSharingMargin * best.seconds;
  const auto consider = [&](const Schedule& schedule, const map::Partition& dealt) {
    const double taken = seconds(dealt, bytes);
    if (taken < smaller(best.seconds, worthwhile)) best = {taken, schedule};
  };
  const Schedule stream_k{.kind = Kind::stream_k, .persistent = persistent};
  const map::Partition shared = partition(tiles, stream_k);
  if (shared.shared_tiles == 0 || tiles != all_tiles) return best;
  // Stream-K with no whole tile and no helper is split-K.
  const Schedule split_k{.kind = Kind::split_k, .splits = static_cast<int32_t>(shared.splits)};
  if (!shared.whole_tiles) consider(split_k, shared.helpers ? partition(tiles, split_k) : shared);
  if (shared.whole_tiles || shared.helpers) consider(stream_k, shared);
  return best;
}

}  // namespace ckt::tiled
