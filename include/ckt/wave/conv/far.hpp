// A step of an item that spans more than a buffer's 2 GiB: one that crosses from one huge
// image to the next, say, or whose taps lie that far apart. It has 64-bit addresses, and is small
// and slow.
#pragma once

#include "ckt/map/work.hpp"
#include "ckt/wave/conv/reach.hpp"
#include "ckt/wave/conv/tap.hpp"
#include "ckt/wave/fills.hpp"
#include "ckt/wave/wave_tile.hpp"

namespace ckt::wave {

template <class Config>
class FarStep {
  using S = Shape<Config>;
  using T = typename Config::Element;
  using Vector = arch::Words<16>;
  static constexpr ConvDirection kDirection = Config::direction;

 public:
  CKT_DEVICE FarStep(const map::ConvGeometry& geometry, const map::PhaseTaps& taps,
                     const map::WorkItem& item)
      : geometry_(geometry), taps_(taps), item_(item) {}

  CKT_DEVICE void multiply(WaveTile<Config>& tile, uint32_t k, arch::Lds lds) const {
    fill<Config::tile_m, Config::contiguous_a>(
        lds, 0, item_.row, item_.row_end, k,
        [&](uint32_t row, uint32_t depth) { return of_a(row, depth); });
    fill<Config::tile_n, Config::contiguous_b>(
        lds, S::kOffsetOfB, item_.column, item_.problem->n, k,
        [&](uint32_t column, uint32_t depth) { return of_b(column, depth); });
    arch::block_barrier();
    CKT_KEEP_ROLLED
    for (int s = 0; s < S::kSlices; ++s) {
      typename WaveTile<Config>::Slice slice;
      tile.read(slice, lds, 0, s);
      tile.multiply(slice, s);
    }
    arch::block_barrier();
  }

 private:
  // `address_of` gives null for zeros.
  template <int kRows, Contiguous kContiguous, class AddressOf>
  CKT_DEVICE void fill(arch::Lds lds, uint32_t base, uint32_t first_row, uint32_t row_end,
                       uint32_t first_depth, AddressOf address_of) const {
    using Fill = FillOf<S, kRows, kContiguous, 4 / sizeof(T)>;
    const Lane lane = Lane::afresh<S::kThreads>();
    CKT_KEEP_ROLLED
    for (int pass = 0; pass < Fill::kPasses; ++pass) {
      const uint32_t row = first_row + Fill::row(Fill::item(lane, pass));
      uint32_t depth = first_depth + Fill::depth(Fill::item(lane, pass));
      Vector vectors[Fill::kDepths] = {};
      CKT_KEEP_ROLLED
      for (int i = 0; i < Fill::kDepths; ++i, ++depth) {
        vectors[0] = vectors[Fill::kDepths - 1];
        vectors[Fill::kDepths - 1] = Vector{};
        if (row >= row_end || depth >= static_cast<uint32_t>(item_.k_end)) continue;
        if (const T* address = address_of(row, depth)) {
          vectors[Fill::kDepths - 1] = arch::global_load(reinterpret_cast<const Vector*>(address));
        }
      }
      Fill::store(lane, pass, vectors, lds, base);
    }
  }

  CKT_DEVICE const T* of_a(uint32_t row, uint32_t depth) const {
    if constexpr (kDirection == ConvDirection::backward_weight) {
      const MatrixRef& dy = item_.problem->a;
      return static_cast<const T*>(dy.data) + map::offset_of(dy, item_.batch) + row +
             depth * dy.column_stride;
    } else {
      return in_source(row, depth);
    }
  }

  CKT_DEVICE const T* of_b(uint32_t column, uint32_t depth) const {
    if constexpr (kDirection == ConvDirection::backward_weight) return in_source(depth, column);
    const Tap tap = Tap::at(depth, taps_, geometry_.tap_pitch);
    const ImageRef& filter = geometry_.filter;
    const T* address = group_of<T>(filter, item_.batch.outer);
    CKT_UNROLL
    for (int a = 0; a < kConvAxes; ++a) {
      const map::TapRun& run = taps_.runs[a];
      address += (run.first + tap.along[a] * run.filter_step) * filter.axis_strides[a];
    }
    if constexpr (kDirection == ConvDirection::forward) {
      return address + column * filter.entry_stride + tap.channel;
    } else {
      if (tap.channel >= static_cast<uint32_t>(geometry_.source_channels)) return nullptr;
      return address + tap.channel * filter.entry_stride + column;
    }
  }

  CKT_DEVICE const T* in_source(uint32_t pixel_index, uint32_t tap_index) const {
    const map::Pixel pixel = geometry_.pixel(pixel_index);
    const Tap tap = Tap::at(tap_index, taps_, geometry_.tap_pitch);
    const ImageRef& source = geometry_.source;
    uint64_t offset = pixel.image * source.entry_stride + tap.channel;
    bool inside = true;
    CKT_UNROLL
    for (int a = 0; a < kConvAxes; ++a) {
      const map::TapRun& run = taps_.runs[a];
      const uint32_t position =
          run.origin + pixel.positions[a] * run.step + tap.along[a] * run.source_step;
      inside &= position < static_cast<uint32_t>(geometry_.source_lengths[a]);
      offset += position * static_cast<uint64_t>(source.axis_strides[a]);
    }
    return inside ? group_of<T>(source, item_.batch.outer) + offset : nullptr;
  }

  const map::ConvGeometry& geometry_;
  const map::PhaseTaps& taps_;
  const map::WorkItem& item_;
};

}  // namespace ckt::wave
