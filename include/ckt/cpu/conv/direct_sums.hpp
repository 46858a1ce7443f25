// The direct kernel's inner loops, which multiply lane by lane.
#pragma once

#include "ckt/cpu/conv/fetches.hpp"
#include "ckt/cpu/microkernel.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {

// Some of a box's pixels or products, for one vector of columns.
struct LaneProducts {
  const float* patch;
  int64_t line_stride;
  const int32_t* offsets;
  int64_t products;
  int64_t height;
  int64_t width;
  const float* factors;  // The weights, or dy.
  float* sums;
  Fetches& fetches;   // Advanced for each line.
  int32_t group = 1;  // The lanes of a group that rotates.
  // Of the sums of pixels, from one to the next and from line to line.
  int64_t pixel_step = 0;
  int64_t line_step = 0;

  CKT_INLINE float* sums_of(int64_t y, int64_t x) const {
    return sums + y * line_step + x * pixel_step;
  }
};

using LaneKernel = void (*)(const LaneProducts&);

// The most sums that are kept in registers. Each tap of backward weight takes an address register.
inline constexpr int kDirectPixels = 14;
inline constexpr int kDirectTaps = 9;
inline constexpr int kRotatedPixels = kRegisters == 32 ? 10 : 6;
inline constexpr int kRotatedTaps = kRegisters == 32 ? kDirectTaps : 5;

// All the products of kPixels adjacent pixels in each line.
template <int kPixels>
struct PixelSums {
  static void run(const LaneProducts& given) {
    const LaneProducts own = given;
    for (int64_t y = 0; y < own.height; ++y) {
      own.fetches.advance();
      Vector sums[kPixels] = {};
#pragma GCC unroll 1
      for (int64_t i = 0; i < own.products; ++i) {
        // One register, as an index would split each multiply-add in two on Intel's cores.
        const float* const pixels = unknown(own.patch + y * own.line_stride + own.offsets[i]);
        const Vector weight = load(own.factors + i * kLanes);
        CKT_CPU_UNROLL
        for (int x = 0; x < kPixels; ++x) {
          sums[x] = multiply_add(weight, load(pixels + x * kLanes), sums[x]);
        }
      }
      CKT_CPU_UNROLL
      for (int x = 0; x < kPixels; ++x) store(own.sums_of(y, x), sums[x]);
    }
  }
};

// Adds kProducts of the products, over all the pixels, to their sums.
template <int kProducts>
struct WeightSumsOfLanes {
  static void run(const LaneProducts& given) {
    const LaneProducts own = given;
    Vector sums[kProducts] = {};
    int64_t offsets[kProducts];
    CKT_CPU_UNROLL
    for (int i = 0; i < kProducts; ++i) offsets[i] = own.offsets[i];
    const float* dy = own.factors;
    for (int64_t y = 0; y < own.height; ++y) {
      own.fetches.advance();
      const float* pixel = own.patch + y * own.line_stride;
#pragma GCC unroll 1
      for (const float* const end = dy + own.width * kLanes; dy != end; dy += kLanes) {
        const Vector gradient = load(dy);
        CKT_CPU_UNROLL
        for (int i = 0; i < kProducts; ++i) {
          sums[i] = multiply_add(gradient, load(pixel + offsets[i]), sums[i]);
        }
        pixel = unknown(pixel + kLanes);
      }
    }
    CKT_CPU_UNROLL
    for (int i = 0; i < kProducts; ++i) {
      store(own.sums + i * kLanes, load(own.sums + i * kLanes) + sums[i]);
    }
  }
};

// A group rotates by halves, as shuffles within 128 bits are the cheap ones. The distance from a
// column to a channel is the steps between their places in a half, plus a half if those differ.
CKT_INLINE int64_t distance_between(int64_t column, int64_t channel, int64_t group) {
  const int64_t half = group / 2;
  return ((channel ^ column) & half) | ((channel - column) & (half - 1));
}

// For each lane, the one so many steps further on in its half.
CKT_INLINE Integers lanes_ahead(int32_t half, int32_t steps) {
  Integers lanes = {};
  CKT_CPU_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
  return (lanes & -half) | ((lanes + steps) & (half - 1));
}

CKT_INLINE Vector permute_in_halves(Vector values, Integers lanes) {
#if defined(CKT_CPU_AVX2)
  return _mm256_permutevar_ps(values, __m256i(lanes));
#else
  return permute(values, lanes);
#endif
}

// Where groups rotate, `products` counts taps, and each distance has a set of weights. Two
// distances share each pixel, and their sums move on one lane before the next two.
template <int kPixels>
struct RotatedPixelSums {
  static void run(const LaneProducts& given) {
    const LaneProducts own = given;
    const int32_t half = own.group / 2;
    const int64_t far = half * own.products * kLanes;
    const Integers next = lanes_ahead(half, 1), opposite = lanes_ahead(half, 0) ^ half;
    for (int64_t y = 0; y < own.height; ++y) {
      own.fetches.advance();
      Vector sums[kPixels][2];
      clear_sums(sums);
      for (int32_t distance = half - 1;; --distance) {
        const float* weights = own.factors + distance * own.products * kLanes;
#pragma GCC unroll 1
        for (int64_t i = 0; i < own.products; ++i, weights += kLanes) {
          const float* const pixels = unknown(own.patch + y * own.line_stride + own.offsets[i]);
          const Vector first = load(weights), second = load(weights + far);
          CKT_CPU_UNROLL
          for (int x = 0; x < kPixels; ++x) {
            const Vector pixel = in_register(load(pixels + x * kLanes));
            sums[x][0] = multiply_add(first, pixel, sums[x][0]);
            sums[x][1] = multiply_add(second, pixel, sums[x][1]);
          }
        }
        if (distance == 0) break;
        CKT_CPU_UNROLL
        for (int x = 0; x < kPixels; ++x) {
          sums[x][0] = permute_in_halves(sums[x][0], next);
          sums[x][1] = permute_in_halves(sums[x][1], next);
        }
      }
      CKT_CPU_UNROLL
      for (int x = 0; x < kPixels; ++x) {
        store(own.sums_of(y, x), sums[x][0] + permute(sums[x][1], opposite));
      }
    }
  }
};

// Adds kTaps of the taps to their sums at every distance. Here it is dy that rotates.
template <int kTaps>
struct RotatedWeightSums {
  static void run(const LaneProducts& given) {
    const LaneProducts own = given;
    int64_t offsets[kTaps];
    CKT_CPU_UNROLL
    for (int i = 0; i < kTaps; ++i) offsets[i] = own.offsets[i];
    const int32_t half = own.group / 2;
    for (int32_t distance = 0; distance < half; ++distance) {
      const Integers near = lanes_ahead(half, -distance), far = near ^ half;
      Vector sums[kTaps][2];
      clear_sums(sums);
      const float* dy = own.factors;
      for (int64_t y = 0; y < own.height; ++y) {
        own.fetches.advance();
        const float* pixels = own.patch + y * own.line_stride;
#pragma GCC unroll 1
        for (const float* const end = dy + own.width * kLanes; dy != end; dy += kLanes) {
          const Vector first = permute_in_halves(load(dy), near), second = permute(load(dy), far);
          CKT_CPU_UNROLL
          for (int i = 0; i < kTaps; ++i) {
            const Vector pixel = in_register(load(pixels + offsets[i]));
            sums[i][0] = multiply_add(first, pixel, sums[i][0]);
            sums[i][1] = multiply_add(second, pixel, sums[i][1]);
          }
          pixels = unknown(pixels + kLanes);
        }
      }
      CKT_CPU_UNROLL
      for (int i = 0; i < kTaps; ++i) {
        float* const total = own.sums + (distance * own.products + i) * kLanes;
        float* const far_total = total + half * own.products * kLanes;
        store(total, load(total) + sums[i][0]);
        store(far_total, load(far_total) + sums[i][1]);
      }
    }
  }
};

// One loop at each size up to `most`.
struct LaneKernels {
  const LaneKernel* of_size;
  int64_t most;

  // Cuts `count` into even parts, and calls action(kernel, first) for each.
  template <class Action>
  CKT_INLINE void in_even_parts(int64_t count, const Action& action) const {
    for (int64_t first = 0, parts = ceil_div(count, most); parts > 0; --parts) {
      const int64_t size = (count - first) / parts;
      action(of_size[size - 1], first);
      first += size;
    }
  }
};

template <template <int> class Kernel, int... kIndex>
CKT_INLINE LaneKernels kernels_of(std::integer_sequence<int, kIndex...>) {
  static constexpr LaneKernel kKernels[] = {Kernel<kIndex + 1>::run...};
  return {kKernels, sizeof...(kIndex)};
}

template <template <int> class Kernel, int kMost>
CKT_INLINE LaneKernels kernels_of() {
  return kernels_of<Kernel>(std::make_integer_sequence<int, kMost>{});
}

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
