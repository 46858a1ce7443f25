// Hopper's convolution: its GEMM, with one operand gathered by the copy engine.
#pragma once

#include "ckt/arch/sm90_im2col.hpp"
#include "ckt/hopper/gemm.hpp"
#include "ckt/map/tma_conv_plan.hpp"

namespace ckt::hopper {

// A worker takes one tile through all its phases in turn. Their depths differ, so that evens the
// work out, and dy is still in L2 for the later ones.
template <class Config>
class PhaseCursor {
 public:
  CKT_DEVICE PhaseCursor(const map::TmaConvPlan& params, uint32_t worker)
      : params_(params), plain_(params.plan, worker), unit_(worker) {}

  CKT_DEVICE bool next(map::WorkItem& item) {
    const map::GemmPlan& plan = params_.plan;
    const uint32_t phases = params_.geometry.phases;
    if (phases == 1) return plain_.next(item);
    if (unit_ >= plan.partition.whole_tiles) return false;
    const uint32_t tiles = plan.tiles_per_matrix.divisor;
    const uint32_t group = plan.inner_batch.quotient(plan.tiles_per_matrix.quotient(unit_));
    const uint32_t in_group = unit_ - group * phases * tiles;
    const uint32_t first = plan.inner_batch.quotient(in_group) / plan.workers * plan.workers;
    const uint32_t abreast = smaller(plan.workers, tiles - first);
    const uint32_t in_round = in_group - first * phases;
    const uint32_t phase = in_round / abreast;
    item = map::whole_tile(plan, (group * phases + phase) * tiles + first + in_round % abreast);
    arch::forget_memory();
    item.k_end = params_.geometry.template taps<ConvDirection::backward_data>(phase).count() *
                 params_.geometry.tap_pitch.divisor;
    unit_ += plan.workers;
    return true;
  }

 private:
  const map::TmaConvPlan& params_;
  map::WorkCursor<Config::tile_m * Config::cluster_m, Config::tile_n> plain_;
  uint32_t unit_;
};

template <class Config>
struct Gathered {
  using Params = map::TmaConvPlan;
  using Plain = Matrices<Config>;
  using Loop = MainLoop<Config>;
  using A = typename Loop::A;
  using B = typename Loop::B;
  using Ring = typename Loop::Ring;
  static constexpr ConvDirection kDirection = Config::direction;
  static constexpr bool kHasPhases = kDirection == ConvDirection::backward_data;
  static constexpr int kCluster = Config::cluster_m;

  CKT_DEVICE static auto cursor(const Params& params, uint32_t worker) {
    if constexpr (kHasPhases) {
      return PhaseCursor<Config>(params, worker);
    } else {
      return Plain::cursor(params, worker);
    }
  }

  CKT_DEVICE static void load(const Params& params, const map::WorkItem& item, Ring& ring,
                              uint32_t stages) {
    if (params.mapped_axes == 0) return Plain::load(params, item, ring, stages);
    if constexpr (kDirection == ConvDirection::backward_weight) {
      load_by_pixels(params, item, ring, stages);
    } else if (kHasPhases && item.k_end == 0) {
      // An empty stage only carries the item.
      ring.wait_until_free();
      ring.expect(0);
      ring.advance();
    } else {
      load_by_taps(params, item, ring, stages);
    }
  }

  // Which of dx's pixels a row is, or -1.
  CKT_DEVICE static int64_t result_row(const Params& params, const map::WorkItem& item, int row) {
    return row < item.row_end ? params.geometry.input_pixel(item.batch.inner, row) : -1;
  }

 private:
  CKT_DEVICE static arch::PixelBox box_at(const Params& params, uint32_t index) {
    const map::Pixel pixel = params.geometry.pixel(index);
    arch::PixelBox box{params.mapped_axes, static_cast<int>(pixel.image)};
    CKT_UNROLL
    for (int a = 0; a < kConvAxes; ++a) {
      const int step = kHasPhases ? 1 : params.geometry.axes[a].axis.stride;
      box.start[a] = pixel.positions[a] * step + params.corners[a];
    }
    return box;
  }

  CKT_DEVICE static int first_channel(const Params& params, const map::WorkItem& item) {
    return item.batch.outer * static_cast<int>(params.geometry.source.group_stride);
  }

  // A run's taps as an odometer, so that a step costs no division.
  struct TapWalk {
    int offsets[kConvAxes];
    int taps[kConvAxes];
    int first_offsets[kConvAxes];
    int first_taps[kConvAxes];
    uint32_t laps;  // Of all the taps, among those that were skipped.

    CKT_DEVICE TapWalk(const Params& params, uint32_t phase, uint32_t skipped) {
      const map::PhaseTaps phase_taps = params.geometry.template taps<kDirection>(phase);
      CKT_UNROLL
      for (int a = kConvAxes - 1; a >= 0; --a) {
        const map::TapRun& run = phase_taps.runs[a];
        // Only backward data's corner is not the first tap's origin.
        offsets[a] = first_offsets[a] = kHasPhases ? run.origin - params.corners[a] : 0;
        taps[a] = first_taps[a] = run.first;
        if (CKT_RARELY(skipped)) {
          offsets[a] += skipped % run.count * run.source_step;
          taps[a] += skipped % run.count * run.filter_step;
          skipped /= run.count;
        }
      }
      laps = skipped;
    }

    // False if it has gone from the last tap back to the first.
    CKT_DEVICE bool advance(const map::ConvGeometry& geometry) {
      CKT_UNROLL
      for (int a = kConvAxes - 1; a >= 0; --a) {
        const map::AxisTaps& along = geometry.axes[a];
        taps[a] += kHasPhases ? along.period.divisor : 1;
        offsets[a] += kHasPhases ? -along.reduced_dilation : along.axis.dilation;
        if (taps[a] < along.axis.filter) return true;
        taps[a] = first_taps[a];
        offsets[a] = first_offsets[a];
      }
      return false;
    }

    CKT_DEVICE uint32_t tap(const map::ConvGeometry& geometry) const {
      return (taps[0] * geometry.axes[1].axis.filter + taps[1]) * geometry.axes[2].axis.filter +
             taps[2];
    }
  };

  // All taps of one line of channels come before the next line. They read nearly the same pixels,
  // which so are still in L2, however many channels there are.
  CKT_DEVICE static void load_by_taps(const Params& params, const map::WorkItem& item, Ring& ring,
                                      uint32_t stages) {
    const map::ConvGeometry& geometry = params.geometry;
    const int rank = arch::block_index() % kCluster;
    TapWalk walk(params, item.batch.inner, static_cast<uint32_t>(item.k_begin) / A::kDepth);
    const arch::PixelBox box =
        box_at(params, static_cast<uint32_t>(item.row) + rank * Config::tile_m);
    int channel = walk.laps * A::kDepth;
    int left = static_cast<int>(item.k_end - item.k_begin);
    CKT_KEEP_ROLLED
    do {
      ring.wait_until_free();
      const arch::TransactionBarrier barrier = ring.expect(Loop::kStageBytes);
      const uint32_t stage = stages + ring.stage() * Loop::kStageBytes;
      arch::tma_gather<1>(params.maps.a, box, first_channel(params, item) + channel, walk.offsets,
                          stage, barrier, arch::CachePolicy(params.reads_a_once));
      B::load(params.maps.b, static_cast<int>(item.column), channel,
              {walk.tap(geometry), item.batch.outer}, rank, stage + A::kBytes, barrier,
              arch::CachePolicy(false));
      ring.advance();
      if (!walk.advance(geometry)) channel += A::kDepth;
    } while ((left -= A::kDepth) > 0);
  }

  // Each of B's panels is one line of one tap's channels.
  CKT_DEVICE static void load_by_pixels(const Params& params, const map::WorkItem& item, Ring& ring,
                                        uint32_t stages) {
    constexpr int kPanels = Config::tile_n / B::kDepth;
    const map::ConvGeometry& geometry = params.geometry;
    const int rank = arch::block_index() % kCluster;
    // One word for each panel's offsets, as the producer has few registers.
    const int bits = params.mapped_axes == 1 ? 16 : 8;
    int channels[kPanels];
    uint32_t offset_words[kPanels];
    CKT_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      const uint32_t column =
          smaller<uint32_t>(item.column + panel * B::kDepth, params.plan.problem.n - B::kDepth);
      const uint32_t tap = geometry.tap_pitch.quotient(column);
      const TapWalk walk(params, 0, tap);
      channels[panel] = first_channel(params, item) + column - tap * geometry.tap_pitch.divisor;
      offset_words[panel] = (walk.offsets[0] << bits | walk.offsets[1]) << bits | walk.offsets[2];
    }
    const int first_line = rank * (B::kDepth / kCluster);
    int k = static_cast<int>(item.k_begin);
    CKT_KEEP_ROLLED
    do {
      const arch::PixelBox box = box_at(params, k + first_line);
      ring.wait_until_free();
      const arch::TransactionBarrier barrier = ring.expect(Loop::kStageBytes);
      const uint32_t stage = stages + ring.stage() * Loop::kStageBytes;
      A::load(params.maps.a, static_cast<int>(item.row) + rank * Config::tile_m, k,
              {0, item.batch.outer}, rank, stage, barrier, arch::CachePolicy(params.reads_a_once));
      CKT_UNROLL
      for (int panel = 0; panel < kPanels; ++panel) {
        const uint32_t word = offset_words[panel];
        const int offsets[] = {static_cast<int>(word >> 16), static_cast<int>(word >> 8 & 0xff),
                               static_cast<int>(word & ((1 << bits) - 1))};
        arch::tma_gather<kCluster>(
            params.maps.b, box, channels[panel], offsets,
            stage + A::kBytes + panel * B::kPanelBytes + first_line * map::kTmaRowBytes, barrier,
            arch::CachePolicy(params.reads_b_once));
      }
      ring.advance();
    } while ((k += A::kDepth) < static_cast<int>(item.k_end));
  }
};

template <class Config>
using Conv = Gemm<Config, Gathered<Config>>;

}  // namespace ckt::hopper
