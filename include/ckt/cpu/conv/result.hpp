// Where a box's pixels lie in the result, and how finished sums get there.
#pragma once

#include "ckt/cpu/conv/source.hpp"
#include "ckt/cpu/epilogue.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {

// Replaces every second one of `old`, from lane kHalf on, with that half of the values.
template <int kHalf, int... kLane>
CKT_INLINE Vector in_alternate_lanes(Vector old, Vector values,
                                     std::integer_sequence<int, kLane...>) {
  return __builtin_shufflevector(
      old, values, (kLane % 2 == kHalf ? kLanes + (kHalf * kLanes + kLane) / 2 : kLane)...);
}

// As store_transposed(), for at least kLanes pixels that lie two apart. What is between them is
// read and written back.
template <class T>
__attribute__((noinline)) void store_alternate(T* first, int64_t column_stride, int64_t pixels,
                                               int64_t columns, const float* sums) {
  constexpr std::make_integer_sequence<int, kLanes> kEveryLane;
  const int64_t stride = round_up(columns, kLanes);
  for (int64_t column = 0; column < columns; column += kLanes) {
    for (int64_t next = 0; next < pixels; next += kLanes) {
      const int64_t pixel = block_with(next, pixels);
      Vector block[kLanes];
      CKT_CPU_UNROLL
      for (int i = 0; i < kLanes; ++i) block[i] = load(sums + (pixel + i) * stride + column);
      transpose(block);
      const int64_t present = unknown(smaller<int64_t>(kLanes, columns - column));
#pragma GCC unroll 1
      for (int j = 0; j < present; ++j) {
        T* const target = first + 2 * pixel + (column + j) * column_stride;
        const Vector left = load(target), right = load(target + kLanes - 1);
        store(target, in_alternate_lanes<0>(left, block[j], kEveryLane));
        store(target + kLanes - 1, in_alternate_lanes<1>(right, block[j], kEveryLane));
      }
    }
  }
}

class ResultPixels {
 public:
  ResultPixels(const ConvView& view, const ConvPhase& phase, const Box& box) : view_(view) {
    const ImageRef& result = view.result;
    const int64_t down = result.axis_strides[1], across = result.axis_strides[2];
    const int64_t width = box.width, line = box.slabs * width;
    run_ = box.slabs == 1 && down == width * across ? box.pixels() : width;
    const ConvParams& problem = *view.problem;
    alternates_ = problem.direction == ConvDirection::backward_data && across == 2 &&
                  problem.x.axis_strides[2] == 1 && run_ == width;
    for (int64_t slab = 0; slab < box.slabs; ++slab) {
      const int64_t image = (box.slab + slab) / phase.z.length;
      const int64_t z = (box.slab + slab) % phase.z.length;
      const int64_t corner = phase.result_offset + image * result.entry_stride +
                             z * result.axis_strides[0] + box.y * down + box.x * across;
      for (int64_t y = 0; y < box.height; ++y) {
        int64_t* const offsets = offsets_ + y * line + slab * width;
        for (int64_t x = 0; x < width; ++x) offsets[x] = corner + y * down + x * across;
      }
    }
  }

  // So many pixels at a time are evenly spaced.
  CKT_INLINE int64_t run() const { return run_; }

  // These pixels, which are of one run, as lines.
  CKT_INLINE Operand part(int64_t first, int64_t count, const Columns& columns) const {
    const ImageRef& result = view_.result;
    return {first_of(columns) + offsets_[first] * view_.size,
            result.axis_strides[2],
            result.channel_stride,
            count,
            columns.count,
            view_.dtype,
            view_.size};
  }

  void add_to(Fetches& fetches, int64_t pixels, const Columns& columns) const {
    for (int64_t pixel = 0; pixel < pixels; pixel += run_) fetches.add(part(pixel, run_, columns));
  }

  // Whether finish() would only copy channels-last sums, so that a kernel may store them itself.
  CKT_INLINE bool only_copies() const {
    const ConvParams& problem = *view_.problem;
    return view_.dtype == DType::fp32 && view_.result.channel_stride == 1 && !problem.bias &&
           problem.activation == Activation::none;
  }

  // Where it would copy those of a run to.
  CKT_INLINE PackedRows rows_from(int64_t pixel, const Columns& columns) const {
    const Operand place = part(pixel, 1, columns);
    return {reinterpret_cast<float*>(const_cast<char*>(place.data)), place.line_stride};
  }

  // Starts to fetch the cache lines that finish() will write.
  CKT_INLINE void fetch(int64_t first, int64_t end, const Columns& columns) const {
    const char* const data = first_of(columns);
    const int64_t size = view_.size, stride = view_.result.channel_stride * size;
    if (stride == size) {
      const int64_t last = columns.count * size - 1;
      for (int64_t pixel = first; pixel < end; ++pixel) {
        __builtin_prefetch(data + offsets_[pixel] * size, 0, 2);
        __builtin_prefetch(data + offsets_[pixel] * size + last, 0, 2);
      }
      return;
    }
    for (int64_t pixel = first | (kCacheLineFloats - 1); pixel < end; pixel += kCacheLineFloats) {
      const char* line = data + offsets_[pixel] * size;
      for (int64_t j = 0; j < columns.count; ++j, line += stride) __builtin_prefetch(line, 0, 2);
    }
  }

  // Adds the bias, applies the activation, rounds and stores. `sums` has a row of whole vectors for
  // each of these pixels, and is overwritten.
  __attribute__((noinline)) void finish(int64_t first, int64_t end, const Columns& columns,
                                        float* sums) const {
    const ConvParams& problem = *view_.problem;
    const int64_t stride = round_up(columns.count, kLanes);
    const int count = static_cast<int>((end - first) * stride);
    for (int64_t j = 0; problem.bias && j < columns.count; j += kLanes) {
      const Vector bias = bias_of(columns, j);
      for (int64_t i = j; i < count; i += stride) store(sums + i, load(sums + i) + bias);
    }
    math::activate(problem, sums, count);
    for (int64_t pixel = first, left = run_ - first % run_; pixel < end;
         pixel += left, left = run_) {
      const Operand to = part(pixel, smaller(left, end - pixel), columns);
      const MatrixRef out = {const_cast<char*>(to.data), to.line_stride, to.depth_stride};
      const Region region = {0, 0, to.lines, to.depth, {}};
      with_element(to.dtype, [&]<class T>(T) {
        if (to.runs_along_depth())
          return store_rows<T>(out, region, sums + (pixel - first) * stride);
        if (alternates_ && to.lines >= kLanes) {
          return store_alternate(static_cast<T*>(out.data), to.depth_stride, to.lines, to.depth,
                                 sums + (pixel - first) * stride);
        }
        store_transposed<T>(out, region, sums + (pixel - first) * stride);
      });
    }
  }

 private:
  CKT_INLINE const char* first_of(const Columns& columns) const {
    const ImageRef& result = view_.result;
    return element_of(view_, result,
                      columns.group * result.group_stride + columns.first * result.channel_stride);
  }

  CKT_INLINE Vector bias_of(const Columns& columns, int64_t column) const {
    const ConvParams& problem = *view_.problem;
    const int64_t index = columns.group * view_.columns + columns.first + column;
    Vector bias;
    with_type(problem.bias_dtype, [&]<class T>(T) {
      bias = load(static_cast<const T*>(problem.bias) + index * problem.bias_stride,
                  problem.bias_stride, columns.count - column);
    });
    return bias;
  }

  const ConvView& view_;
  int64_t run_;
  // Between a run's pixels lie only those of the other phase along x, which are this task's too.
  bool alternates_;
  int64_t offsets_[kMostBoxPixels];
};

// Rounds `count` sums into a tensor of any type. Nothing beyond them is read.
__attribute__((noinline)) inline void round_into(const ImageRef& target, DType dtype,
                                                 int64_t offset, int64_t stride, const float* sums,
                                                 int64_t count) {
  with_type(dtype, [&]<class T>(T) {
    T* const first = static_cast<T*>(target.data) + offset;
    for (int64_t i = 0; i < count; i += kLanes) {
      store(first + i * stride, stride, count - i, load(sums + i, 1, count - i));
    }
  });
}

// Adds the splits in order, into the first.
inline void add_splits(const ConvView& view, const PartialFilters& partial, int64_t first,
                       int64_t end) {
  const auto [depth, height, width] = view.filter_lengths;
  const int64_t channels = view.channels, length = channels * depth * height * width;
  float* sums = partial.data + first * length;
  const int64_t count = (end - first) * length;
  for (int64_t split = 1; split < partial.splits; ++split) {
    const float* const next = sums + split * partial.split_stride;
    for (int64_t i = 0; i < count; ++i) sums[i] += next[i];
  }
  const ImageRef& w = view.filter;
  // Taps along x join the channels where the strides allow.
  const int64_t stride = channels == 1 ? w.axis_strides[2] : w.channel_stride;
  const int64_t joined = w.axis_strides[2] == channels * stride ? width : 1;
  for (int64_t filter = first; filter < end; ++filter) {
    const int64_t corner =
        filter / view.columns * w.group_stride + filter % view.columns * w.entry_stride;
    for (int64_t z = 0; z < depth; ++z) {
      for (int64_t y = 0; y < height; ++y) {
        const int64_t line = corner + z * w.axis_strides[0] + y * w.axis_strides[1];
        for (int64_t x = 0; x < width; x += joined, sums += joined * channels) {
          round_into(w, view.dtype, line + x * w.axis_strides[2], stride, sums, joined * channels);
        }
      }
    }
  }
}

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
