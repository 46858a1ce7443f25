// The loaders of backward weight, whose depth is y's pixels. dy is a plain matrix, and each column
// of B reads x with a tap of its own. As in a GEMM, the ragged step comes first.
//
// A lane's offsets hold along a row of y that meets no padding, such as a pointwise problem's only
// one. Otherwise a branch that all lanes take makes them again.
#pragma once

#include "ckt/wave/conv/reach.hpp"
#include "ckt/wave/conv/tap.hpp"
#include "ckt/wave/loader_set.hpp"

namespace ckt::wave {

template <class Config>
class PixelLoaders {
  using S = Shape<Config>;
  using T = typename Config::Element;
  using LoaderA = Loader<S, Config::tile_m, Contiguous::rows>;
  using Fill = FillOf<S, Config::tile_n, Contiguous::rows>;
  static constexpr int kLast = kConvAxes - 1;

 public:
  struct Staged {
    typename LoaderA::Staged a;
    arch::Words<16> b[Fill::kLoads];
  };
  static constexpr int kLoads = LoaderA::kLoads + Fill::kLoads;
  static constexpr int kStores = LoaderA::kStores + Fill::kStores;

  CKT_DEVICE static Reach reach(const map::ConvGeometry& geometry, const map::PhaseTaps& taps,
                                const map::WorkItem& item) {
    if (!CKT_RARELY(geometry.may_be_far)) return {};
    Reach reach = Reach::of_windows<T>(geometry, taps, item.k_begin, item.k_end - 1);
    const int64_t pixels = smaller<int64_t>(item.k_end - item.k_begin, S::kDepth);
    reach.is_far |=
        is_beyond_a_buffer<T>((pixels - 1) * item.problem->a.column_stride + Config::tile_m);
    return reach;
  }

  CKT_DEVICE PixelLoaders(const map::ConvGeometry& geometry, const map::PhaseTaps& taps,
                          const map::WorkItem& item, Reach reach, Steps steps,
                          WaveTile<Config>& tile)
      : a_(window_of_a<Config>(item), steps, tile.lane),
        source_(group_of<T>(geometry.source, item.batch.outer) + reach.start),
        image_bytes_(arch::keep_scalar(bytes_of<T>(geometry.source.entry_stride))),
        pixel_(static_cast<uint32_t>(item.k_begin) - S::kDepth),
        steps_left_(steps.count),
        tile_(tile),
        lane_(tile.lane) {
    using arch::keep_scalar;
    CKT_UNROLL
    for (int a = 0; a < kConvAxes; ++a) {
      const FastDivisor& outputs = geometry.axes[a].positions;
      axes_[a] = {{keep_scalar(outputs.divisor), keep_scalar(outputs.multiplier),
                   keep_scalar(outputs.shift)},
                  keep_scalar(taps.runs[a].step),
                  keep_scalar(geometry.source_lengths[a]),
                  keep_scalar(bytes_of<T>(geometry.source.axis_strides[a]))};
    }
    const ConvAxis& row = geometry.axes[kLast].axis;
    const int32_t farthest = (row.output - 1) * row.stride + (row.filter - 1) * row.dilation;
    unpadded_row_ = keep_scalar(row.pad == 0 && farthest < row.input ? row.output : 0);

    // Columns past the edge repeat the last; their sums are never stored.
    const uint32_t last = (item.problem->n - 1) & -int{kVectorBytes / sizeof(T)};
    CKT_UNROLL
    for (int pass = 0; pass < Fill::kPasses; ++pass) {
      const uint32_t index =
          static_cast<uint32_t>(item.column) + Fill::row(Fill::item(lane_, pass));
      const Tap tap = Tap::at(smaller(index, last), taps, geometry.tap_pitch);
      Column& column = columns_[pass];
      column.offset = bytes_of<T>(tap.channel) - bytes_of<T>(reach.start);
      CKT_UNROLL
      for (int a = 0; a < kConvAxes; ++a) {
        column.shifts[a] = taps.runs[a].origin + tap.along[a] * taps.runs[a].source_step;
      }
    }
    aim(pixel_ + steps.count * S::kDepth, steps.ragged_depth);
  }

  template <bool kFirst = false>
  CKT_DEVICE void fetch(Staged& staged) {
    prepare();
    is_prepared_ = false;
    a_.template fetch<kFirst>(staged.a);
    const arch::Buffer buffer = next_buffer();
    CKT_UNROLL
    for (int i = 0; i < Fill::kLoads; ++i) staged.b[i] = arch::buffer_load(buffer, offsets_[i]);
  }

  CKT_DEVICE void commit(const Staged& staged, arch::Lds lds, uint32_t stage) {
    prepare();  // As in TapLoaders.
    a_.commit(staged.a, lds, stage);
    store_step<Fill>(lane_, staged.b, lds, stage + S::kOffsetOfB);
  }

  template <bool kFirst = false>
  CKT_DEVICE void fetch_a_to_lds(arch::Lds lds, uint32_t base) {
    a_.template fetch_to_lds<kFirst>(lds, base);
  }

  template <bool kFirst = false>
  CKT_DEVICE void fetch_b_to_lds(arch::Lds lds, uint32_t base) {
    prepare();
    is_prepared_ = false;
    const arch::Buffer buffer = next_buffer();
    CKT_UNROLL
    for (int i = 0; i < Fill::kLoads; ++i) {
      Fill::load_to_lds(lane_, i, buffer, offsets_[i], lds, base);
    }
  }

  template <bool kFirst = false>
  CKT_DEVICE void fetch_to_lds(arch::Lds lds, uint32_t stage) {
    fetch_a_to_lds<kFirst>(lds, stage);
    fetch_b_to_lds<kFirst>(lds, stage + S::kOffsetOfB);
  }

  template <int kPending>
  CKT_DEVICE void wait_for_steps() const {
    arch::wait_for_async_loads<kPending * kLoads>();
  }

 private:
  struct Column {
    uint32_t shifts[kConvAxes];
    uint32_t offset;
  };

  struct Axis {
    FastDivisor outputs;
    uint32_t stride;
    uint32_t inputs;
    uint32_t input_bytes;
  };

  CKT_DEVICE map::Pixel pixel_at(uint32_t index) const {
    map::Pixel pixel;
    CKT_UNROLL
    for (int a = kLast; a >= 0; --a) {
      const uint32_t outer = axes_[a].outputs.quotient(index);
      pixel.positions[a] = static_cast<int32_t>(index - outer * axes_[a].outputs.divisor);
      index = outer;
    }
    pixel.image = index;
    return pixel;
  }

  CKT_DEVICE void move_to_next(map::Pixel& pixel) const {
    bool carry = true;
    CKT_UNROLL
    for (int a = kLast; a >= 0; --a) {
      const uint32_t position = static_cast<uint32_t>(pixel.positions[a]) + carry;
      carry = position == axes_[a].outputs.divisor;
      pixel.positions[a] = static_cast<int32_t>(carry ? 0 : position);
    }
    pixel.image += carry;
  }

  CKT_DEVICE void aim(uint32_t first, int pixels) {
    CKT_UNROLL
    for (int pass = 0; pass < Fill::kPasses; ++pass) {
      const Column& column = columns_[pass];
      const int depth = Fill::depth(Fill::item(lane_, pass % Fill::kPeriod));
      map::Pixel pixel = pixel_at(first + depth);
      CKT_UNROLL
      for (int i = 0; i < Fill::kDepths; ++i) {
        if (i > 0) move_to_next(pixel);
        uint32_t offset = column.offset + pixel.image * image_bytes_;
        bool inside = pixels == S::kDepth || depth + i < pixels;
        CKT_UNROLL
        for (int a = 0; a < kConvAxes; ++a) {
          const uint32_t position = pixel.positions[a] * axes_[a].stride + column.shifts[a];
          inside &= position < axes_[a].inputs;
          offset += position * axes_[a].input_bytes;
        }
        offsets_[pass * Fill::kDepths + i] = offset_if(inside, offset);
      }
    }
  }

  CKT_DEVICE void prepare() {
    if (is_prepared_) return;
    is_prepared_ = true;
    tile_.finish_products();
    pixel_ += S::kDepth;
    moved_ += axes_[kLast].input_bytes * axes_[kLast].stride * S::kDepth;
    if (pixel_ + S::kDepth <= row_end_) return;
    arch::keep_branch();
    moved_ = 0;
    row_end_ = (axes_[kLast].outputs.quotient(pixel_) + 1) * unpadded_row_;
    aim(pixel_, S::kDepth);
  }

  // Those past the last step are empty.
  CKT_DEVICE arch::Buffer next_buffer() {
    return {reinterpret_cast<const char*>(source_) + moved_, steps_left_-- > 0 ? kOutside : 0};
  }

  LoaderA a_;

  // The same in all lanes.
  const T* source_;
  Axis axes_[kConvAxes];
  const uint32_t image_bytes_;
  uint32_t unpadded_row_;  // The length of y's rows, or zero if they meet padding.
  uint32_t pixel_;         // The step's first.
  int steps_left_;
  uint32_t row_end_ = 0;     // The offsets hold up to this pixel.
  uint32_t moved_ = 0;       // In bytes of x, since they were made.
  bool is_prepared_ = true;  // The compiler knows it everywhere.

  WaveTile<Config>& tile_;
  const Lane lane_;
  Column columns_[Fill::kPasses];
  uint32_t offsets_[Fill::kLoads];
};

}  // namespace ckt::wave
