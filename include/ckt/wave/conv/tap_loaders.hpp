// The loaders of forward and backward data, whose depth is (tap, channel).
//
// A lane's offsets hold for as long as whole steps stay within one tap. Only the buffers' bases
// move then, as in a GEMM. Otherwise a branch that all lanes take moves each to its own next tap.
#pragma once

#include "ckt/map/work.hpp"
#include "ckt/wave/conv/reach.hpp"
#include "ckt/wave/conv/tap.hpp"
#include "ckt/wave/fills.hpp"
#include "ckt/wave/wave_tile.hpp"

namespace ckt::wave {

template <class Config>
class TapLoaders {
  using S = Shape<Config>;
  using T = typename Config::Element;
  using FillA = LinearFill<S, Config::tile_m>;
  using FillB = FillOf<S, Config::tile_n, Config::contiguous_b>;
  // Backward data's depth runs through w's filters, and its columns through w's channels.
  static constexpr bool kIsForward = Config::direction == ConvDirection::forward;
  // A lane has a tap for each of its depths. Forward, A's and B's are the same.
  static constexpr int kTapsOfA =
      smaller(FillA::kPeriod, larger(FillA::kPasses, kIsForward ? FillB::kPasses : 0));
  static constexpr int kFirstTapOfB = kIsForward ? 0 : kTapsOfA;
  static constexpr int kTaps =
      kTapsOfA + (kIsForward ? 0 : smaller(FillB::kPeriod, FillB::kPasses));

 public:
  struct Staged {
    arch::Words<16> a[FillA::kLoads];
    arch::Words<16> b[FillB::kLoads];
  };
  static constexpr int kLoads = FillA::kLoads + FillB::kLoads;
  static constexpr int kStores = FillA::kStores + FillB::kStores;

  CKT_DEVICE static Reach reach(const map::ConvGeometry& geometry, const map::PhaseTaps& taps,
                                const map::WorkItem& item) {
    if (!CKT_RARELY(geometry.may_be_far)) return {};
    const int64_t last_row = smaller(item.row + Config::tile_m, item.row_end) - 1;
    Reach reach = Reach::of_windows<T>(geometry, taps, item.row, last_row);
    const int64_t entries = kIsForward ? last_column(item) : geometry.source_channels - 1;
    int64_t span = entries * geometry.filter.entry_stride +
                   (kIsForward ? geometry.tap_pitch.divisor : Config::tile_n);
    CKT_UNROLL
    for (int a = 0; a < kConvAxes; ++a) {
      span += (geometry.axes[a].axis.filter - 1) * geometry.filter.axis_strides[a];
    }
    reach.is_far |= is_beyond_a_buffer<T>(span);
    return reach;
  }

  CKT_DEVICE TapLoaders(const map::ConvGeometry& geometry, const map::PhaseTaps& taps,
                        const map::WorkItem& item, Reach reach, Steps steps, WaveTile<Config>& tile)
      : runs_(taps),
        pitch_(arch::keep_scalar(geometry.tap_pitch.divisor)),
        channels_(arch::keep_scalar(geometry.source_channels)),
        depth_bytes_(kIsForward ? sizeof(T)
                                : arch::keep_scalar(bytes_of<T>(geometry.filter.entry_stride))),
        source_(group_of<T>(geometry.source, item.batch.outer) + reach.start),
        filter_(group_of<T>(geometry.filter, item.batch.outer)),
        step_(Tap::at(S::kDepth, taps, geometry.tap_pitch)),
        steps_left_(steps.count),
        tile_(tile),
        lane_(tile.lane) {
    CKT_UNROLL
    for (int a = 0; a < kConvAxes; ++a) {
      map::TapRun& run = runs_.runs[a];
      run.count = arch::keep_scalar(run.count);
      run.source_step = arch::keep_scalar(run.source_step);
      axes_[a] = {
          arch::keep_scalar(geometry.source_lengths[a]),
          arch::keep_scalar(run.source_step * bytes_of<T>(geometry.source.axis_strides[a])),
          arch::keep_scalar(run.filter_step * bytes_of<T>(geometry.filter.axis_strides[a]))};
    }
    const auto begin = static_cast<uint32_t>(item.k_begin);
    first_channel_ = Tap::at(begin, taps, geometry.tap_pitch).channel;
    CKT_UNROLL
    for (int i = 0; i < kTaps; ++i) {
      const uint32_t depth = i < kTapsOfA ? FillA::depth(FillA::item(lane_, i))
                                          : FillB::depth(FillB::item(lane_, i - kTapsOfA));
      taps_[i] = Tap::at(begin + depth, taps, geometry.tap_pitch);
    }
    find_windows(geometry, item, reach);
    find_columns(geometry.filter, item);
    aim();
  }

  template <bool kFirst = false>
  CKT_DEVICE void fetch(Staged& staged) {
    const Buffers buffers = next_buffers();
    CKT_UNROLL
    for (int i = 0; i < FillA::kLoads; ++i) staged.a[i] = arch::buffer_load(buffers.a, of_a_[i]);
    CKT_UNROLL
    for (int i = 0; i < FillB::kLoads; ++i) staged.b[i] = arch::buffer_load(buffers.b, of_b_[i]);
  }

  CKT_DEVICE void commit(const Staged& staged, arch::Lds lds, uint32_t stage) {
    // Between these stores and the next loads, its branch would undo their interleaving.
    prepare();
    store_step<FillA>(lane_, staged.a, lds, stage);
    store_step<FillB>(lane_, staged.b, lds, stage + S::kOffsetOfB);
  }

  template <bool kFirst = false>
  CKT_DEVICE void fetch_to_lds(arch::Lds lds, uint32_t stage) {
    const Buffers buffers = next_buffers();
    CKT_UNROLL
    for (int i = 0; i < FillA::kLoads; ++i) {
      FillA::load_to_lds(lane_, i, buffers.a, of_a_[i], lds, stage);
    }
    CKT_UNROLL
    for (int i = 0; i < FillB::kLoads; ++i) {
      FillB::load_to_lds(lane_, i, buffers.b, of_b_[i], lds, stage + S::kOffsetOfB);
    }
  }

  // The same in two calls.
  template <bool kFirst = false>
  CKT_DEVICE void fetch_a_to_lds(arch::Lds lds, uint32_t base) {
    split_ = next_buffers();
    CKT_UNROLL
    for (int i = 0; i < FillA::kLoads; ++i)
      FillA::load_to_lds(lane_, i, split_.a, of_a_[i], lds, base);
  }

  template <bool kFirst = false>
  CKT_DEVICE void fetch_b_to_lds(arch::Lds lds, uint32_t base) {
    CKT_UNROLL
    for (int i = 0; i < FillB::kLoads; ++i)
      FillB::load_to_lds(lane_, i, split_.b, of_b_[i], lds, base);
  }

  template <int kPending>
  CKT_DEVICE void wait_for_steps() const {
    arch::wait_for_async_loads<kPending * kLoads>();
  }

 private:
  struct Buffers {
    arch::Buffer a;
    arch::Buffer b;
  };

  struct Axis {
    uint32_t length;  // Of the source.
    // From one tap to the next.
    uint32_t source_bytes;
    uint32_t filter_bytes;
  };

  // Where a row reads with the first tap, which may be in the padding.
  struct Window {
    uint32_t positions[kConvAxes];
    uint32_t offset;
  };

  CKT_DEVICE static uint32_t last_column(const map::WorkItem& item) {
    return smaller<int64_t>(item.problem->n - item.column, Config::tile_n) - 1;
  }

  // Rows and columns past the edge repeat the last; their sums are never stored.
  CKT_DEVICE void find_windows(const map::ConvGeometry& geometry, const map::WorkItem& item,
                               Reach reach) {
    const ImageRef& source = geometry.source;
    CKT_UNROLL
    for (int pass = 0; pass < FillA::kPasses; ++pass) {
      const uint32_t row = static_cast<uint32_t>(item.row) + FillA::row(FillA::item(lane_, pass));
      const map::Pixel pixel = geometry.pixel(smaller<uint32_t>(row, item.row_end - 1));
      Window& window = windows_[pass];
      window.offset = pixel.image * bytes_of<T>(source.entry_stride) - bytes_of<T>(reach.start);
      CKT_UNROLL
      for (int a = 0; a < kConvAxes; ++a) {
        window.positions[a] = runs_.runs[a].origin + pixel.positions[a] * runs_.runs[a].step;
        window.offset += window.positions[a] * bytes_of<T>(source.axis_strides[a]);
      }
    }
  }

  CKT_DEVICE void find_columns(const ImageRef& filter, const map::WorkItem& item) {
    const int64_t stride = kIsForward ? filter.entry_stride : 1;
    filter_ += item.column * stride;
    CKT_UNROLL
    for (int a = 0; a < kConvAxes; ++a) filter_ += runs_.runs[a].first * filter.axis_strides[a];
    const uint32_t last = last_column(item) & -(kIsForward ? 1 : kVectorBytes / int{sizeof(T)});
    CKT_UNROLL
    for (int pass = 0; pass < FillB::kPasses; ++pass) {
      columns_[pass] = smaller(FillB::row(FillB::item(lane_, pass)), last) * bytes_of<T>(stride);
    }
  }

  CKT_DEVICE uint32_t source_offset(const Window& window, const Tap& tap) const {
    uint32_t offset = bytes_of<T>(tap.channel);
    bool inside = tap.exists(runs_);
    CKT_UNROLL
    for (int a = 0; a < kConvAxes; ++a) {
      inside &= window.positions[a] + tap.along[a] * runs_.runs[a].source_step < axes_[a].length;
      offset += tap.along[a] * axes_[a].source_bytes;
    }
    return offset_if(inside, window.offset + offset);
  }

  CKT_DEVICE uint32_t filter_offset(uint32_t column, const Tap& tap, uint32_t further) const {
    uint32_t offset = tap.channel * depth_bytes_;
    CKT_UNROLL
    for (int a = 0; a < kConvAxes; ++a) offset += tap.along[a] * axes_[a].filter_bytes;
    // w's channels are padded to whole vectors, but its filters are not.
    const bool inside = tap.exists(runs_) & (kIsForward || tap.channel + further < channels_);
    return offset_if(inside, column + offset + further * depth_bytes_);
  }

  CKT_DEVICE void aim() {
    CKT_UNROLL
    for (int pass = 0; pass < FillA::kPasses; ++pass) {
      of_a_[pass] = source_offset(windows_[pass], taps_[pass % FillA::kPeriod]);
    }
    CKT_UNROLL
    for (int load = 0; load < FillB::kLoads; ++load) {
      const int pass = load / FillB::kDepths;
      of_b_[load] = filter_offset(columns_[pass], taps_[kFirstTapOfB + pass % FillB::kPeriod],
                                  load % FillB::kDepths);
    }
  }

  CKT_DEVICE void prepare() {
    if (is_prepared_) return;
    is_prepared_ = true;
    tile_.finish_products();
    moved_ += S::kDepth;
    if (first_channel_ + moved_ + S::kDepth <= channels_) return;
    arch::keep_branch();
    Tap distance = step_;
    distance.channel += moved_ - S::kDepth;
    moved_ = 0;
    first_channel_ += distance.channel;
    first_channel_ = smaller(first_channel_, first_channel_ - pitch_);
    CKT_UNROLL
    for (int i = 0; i < kTaps; ++i) taps_[i].add(distance, runs_, pitch_);
    aim();
  }

  // Those past the last step are empty.
  CKT_DEVICE Buffers next_buffers() {
    prepare();
    is_prepared_ = false;
    const uint32_t bytes = steps_left_-- > 0 ? kOutside : 0;
    return {{source_ + moved_, bytes},
            {reinterpret_cast<const char*>(filter_) + moved_ * depth_bytes_, bytes}};
  }

  // The same in all lanes.
  map::PhaseTaps runs_;
  Axis axes_[kConvAxes];
  const uint32_t pitch_;
  const uint32_t channels_;
  const uint32_t depth_bytes_;  // In w.
  const T* source_;
  const T* filter_;
  const Tap step_;
  int steps_left_;
  uint32_t first_channel_;   // Of the step that the offsets were made for.
  uint32_t moved_ = 0;       // In depth, since that step.
  bool is_prepared_ = true;  // The compiler knows it everywhere.
  Buffers split_;            // Of the step that is fetched in two calls.

  WaveTile<Config>& tile_;
  const Lane lane_;
  Tap taps_[kTaps];
  Window windows_[FillA::kPasses];
  uint32_t columns_[FillB::kPasses];
  uint32_t of_a_[FillA::kLoads];
  uint32_t of_b_[FillB::kLoads];
};

}  // namespace ckt::wave
