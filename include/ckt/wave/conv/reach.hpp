// Where an item's buffer starts in the gathered tensor, and whether 31-bit offsets cover the item.
#pragma once

#include "ckt/map/conv_plan.hpp"
#include "ckt/wave/sources.hpp"

namespace ckt::wave {

template <class T>
CKT_DEVICE bool is_beyond_a_buffer(int64_t elements) {
  return elements >= int64_t{kOutside / sizeof(T)};
}

// Lanes compute offsets modulo 2^32, which is exact for those that they load from.
template <class T>
CKT_DEVICE uint32_t bytes_of(int64_t elements) {
  return static_cast<uint32_t>(elements) * uint32_t{sizeof(T)};
}

// As a function it is a select. Written in place, it would be a branch round the offset's sum.
CKT_DEVICE uint32_t offset_if(bool inside, uint32_t offset) { return inside ? offset : kOutside; }

template <class T>
CKT_DEVICE const T* group_of(const ImageRef& tensor, uint32_t group) {
  return static_cast<const T*>(tensor.data) + group * tensor.group_stride;
}

struct Reach {
  int64_t start = 0;  // In elements from the group's first.
  bool is_far = false;

  // Of the smallest box that holds the windows of all pixels from `first` to `last`.
  template <class T>
  CKT_DEVICE static Reach of_windows(const map::ConvGeometry& geometry, const map::PhaseTaps& taps,
                                     uint32_t first, uint32_t last) {
    const ImageRef& source = geometry.source;
    const map::Pixel low = geometry.pixel(first), high = geometry.pixel(last);
    int64_t start = low.image * source.entry_stride;
    int64_t span = (high.image - low.image) * source.entry_stride + geometry.tap_pitch.divisor;
    bool wraps = low.image != high.image;
    CKT_UNROLL
    for (int a = 0; a < kConvAxes; ++a) {
      const map::TapRun& run = taps.runs[a];
      const auto inside = [&](int32_t position, int32_t shift) -> uint32_t {
        const int32_t read = run.origin + position * run.step + shift;
        return larger(smaller(read, geometry.source_lengths[a] - 1), 0);
      };
      const int32_t window = (run.count - 1) * run.source_step;
      const uint32_t from = inside(wraps ? 0 : low.positions[a], smaller(window, 0));
      const uint32_t to = inside(wraps ? geometry.axes[a].positions.divisor - 1 : high.positions[a],
                                 larger(window, 0));
      // Loaded all at once, the strides would not fit the scalar registers.
      const int64_t stride = arch::afresh(source).axis_strides[a];
      start += from * stride;
      span += (to - from) * stride;
      wraps |= low.positions[a] != high.positions[a];
    }
    return {start, is_beyond_a_buffer<T>(span)};
  }
};

}  // namespace ckt::wave
