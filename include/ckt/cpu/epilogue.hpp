// Turns finished sums into the result.
#pragma once

#include "ckt/cpu/product.hpp"
#include "ckt/cpu/vector.hpp"
#include "ckt/math/activation.hpp"

namespace ckt::cpu::CKT_CPU_ISA {

// From one row of a region's sums to the next.
CKT_INLINE int64_t stride_of(const Region& region) {
  return (region.columns + kLanes - 1) & -kLanes;
}

CKT_INLINE Vector integers_to_floats(Vector sums) {
  return __builtin_convertvector(Integers(sums), Vector);
}

// Calls action(elements, column stride, columns left, sums) for each vector of the region.
template <class T, class Action>
CKT_INLINE void for_each_vector(const MatrixRef& matrix, const Region& region, float* sums,
                                const Action action) {
  T* const first = region.corner_in<T>(matrix);
  const int64_t row_stride = matrix.row_stride, column_stride = matrix.column_stride;
  const int64_t rows = region.rows, columns = region.columns, stride = stride_of(region);
  // Most regions are the microkernel's tiles.
  if (column_stride == 1 && columns == kTileColumns) {
    for (int64_t i = 0; i < rows; ++i) {
      CKT_CPU_UNROLL
      for (int j = 0; j < kTileColumns; j += kLanes) {
        action(first + i * row_stride + j, 1, kLanes, sums + i * kTileColumns + j);
      }
    }
    return;
  }
  const int64_t dense = column_stride == 1 ? columns / kLanes * kLanes : 0;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < dense; j += kLanes) {
      action(first + i * row_stride + j, 1, kLanes, sums + i * stride + j);
    }
  }
  for (int64_t j = dense; j < columns; j += kLanes) {
    for (int64_t i = 0; i < rows; ++i) {
      action(first + i * row_stride + j * column_stride, column_stride, columns - j,
             sums + i * stride + j);
    }
  }
}

// `c` is not read when beta is zero.
CKT_INLINE bool is_idle(const Term& term) { return term.factor == 0; }

inline void apply(const Term& term, const Region& region, float* sums) {
  const Vector factor = broadcast(term.factor);
  const bool multiplies = term.multiplies;
  with_type(term.matrix.dtype, [&]<class T>(T) {
    for_each_vector<T>(
        term.matrix, region, sums,
        [=](const T* from, int64_t stride, int64_t left, float* sum) CKT_CPU_INLINED {
          const Vector operand = load(from, stride, left);
          store(sum, multiplies ? operand * load(sum) : multiply_add(factor, operand, load(sum)));
        });
  });
}

// For a column-major result, whose elements would otherwise be written one by one.
template <class T>
void store_transposed(const MatrixRef out, const Region region, const float* sums) {
  T* const first = region.corner_in<T>(out);
  for (int64_t column = 0; column < region.columns; column += kLanes) {
    for (int64_t row = 0; row < region.rows; row += kLanes) {
      if (kSameType<T, float> && out.row_stride == 1 && row + kLanes <= region.rows &&
          column + kLanes <= region.columns) {
        Vector whole[kLanes];
        CKT_CPU_UNROLL
        for (int i = 0; i < kLanes; ++i)
          whole[i] = load(sums + (row + i) * stride_of(region) + column);
        transpose(whole);
        CKT_CPU_UNROLL
        for (int j = 0; j < kLanes; ++j)
          store(first + row + (column + j) * out.column_stride, whole[j]);
        continue;
      }
      Vector block[kLanes];
      CKT_CPU_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        block[i] = load(sums + smaller(row + i, region.rows - 1) * stride_of(region) + column);
      }
      transpose(block);
      const int64_t columns = unknown(smaller<int64_t>(kLanes, region.columns - column));
#pragma GCC unroll 1
      for (int j = 0; j < columns; ++j) {
        store(first + row * out.row_stride + (column + j) * out.column_stride, out.row_stride,
              region.rows - row, block[j]);
      }
    }
  }
}

template <class T>
CKT_INLINE void store_rows(const MatrixRef& out, const Region& region, float* sums) {
  for_each_vector<T>(out, region, sums,
                     [](T* to, int64_t stride, int64_t left, const float* sum)
                         CKT_CPU_INLINED { store(to, stride, left, load(sum)); });
}

// An int32 result is stored as floats are, which changes no bit.
inline void store_result(const MatrixRef& out, const Region& region, float* sums) {
  with_type(out.dtype == DType::int32 ? DType::fp32 : out.dtype, [&]<class T>(T) {
    if (out.row_stride == 1 && out.column_stride != 1 && region.rows >= 8) {
      return store_transposed<T>(out, region, sums);
    }
    store_rows<T>(out, region, sums);
  });
}

CKT_INLINE bool has_arithmetic(const Product& product) {
  return product.epilogue.alpha != 1 || product.terms.count > 0 ||
         product.epilogue.activation != Activation::none;
}

// The epilogue of an int32 result, in place. It works in fp64, as fp32 would round sums past 2^24.
__attribute__((noinline)) inline void finish_integers(const Product& product, const Region& region,
                                                      float* sums) {
  // round_to_int32() does not vectorise. But it only clamps and rounds, so its extremes say all.
  const Epilogue& epilogue = product.epilogue;
  const double least = math::round_to_int32(epilogue, -__builtin_inf());
  const double most = math::round_to_int32(epilogue, __builtin_inf());
  const double alpha = epilogue.alpha;
  for (int64_t i = 0; i < region.rows; ++i) {
    for (int64_t j = 0; j < region.columns; j += kLanes, sums += kLanes) {
      using Doubles = double __attribute__((vector_size(8 * kLanes)));
      Doubles values = alpha * __builtin_convertvector(Integers(load(sums)), Doubles);
      for (int t = 0; t < product.terms.count; ++t) {
        const Term& term = product.terms.list[t];
        if (is_idle(term)) continue;
        const MatrixRef& matrix = term.matrix;
        const float* const from =
            region.corner_in<float>(matrix) + i * matrix.row_stride + j * matrix.column_stride;
        const Vector bits = gather(from, matrix.column_stride, region.columns - j);
        const Doubles operand = matrix.dtype == DType::int32
                                    ? __builtin_convertvector(Integers(bits), Doubles)
                                    : __builtin_convertvector(bits, Doubles);
        values = term.multiplies ? values * operand : values + double{term.factor} * operand;
      }
      double lanes[kLanes];
      int32_t results[kLanes];
      __builtin_memcpy(lanes, &values, sizeof(lanes));
      for (int lane = 0; lane < kLanes; ++lane) {
        // Adding and subtracting this rounds to a whole number, ties to even.
        constexpr double kRounder = 0x1.8p52;
        const double bounded = smaller(larger(lanes[lane], least), most);
        results[lane] =
            static_cast<int32_t>(bounded == bounded ? bounded + kRounder - kRounder : 0);
      }
      store(sums, read_bytes<Vector>(results));
    }
  }
}

// Overwrites the sums, whose padding must be initialised. All of the region's `c` is read before
// any of `out` is written.
inline void finish(const Product& product, const Region& region, float* sums) {
  const int count = static_cast<int>(region.rows * stride_of(region));
  if (kMultipliesInt8 && product.has_integer_sums()) {
    if (product.out.dtype == DType::int32) {
      if (has_arithmetic(product)) finish_integers(product, region, sums);
      return store_result(product.out, region, sums);
    }
    for (int i = 0; i < count; i += kLanes) store(sums + i, integers_to_floats(load(sums + i)));
  }
  if (const float alpha = product.epilogue.alpha; alpha != 1) {
    for (int i = 0; i < count; i += kLanes) store(sums + i, alpha * load(sums + i));
  }
  for (int t = 0; t < product.terms.count; ++t) {
    if (!is_idle(product.terms.list[t])) apply(product.terms.list[t], region, sums);
  }
  math::activate(product.epilogue, sums, count);
  store_result(product.out, region, sums);
}

// Hands over the sums of part of a block: to its partial result, or else to the epilogue.
CKT_INLINE void deliver(const Product& product, const Block& block, const Region& part,
                        float* sums) {
  if (!block.partial) return finish(product, part, sums);
  const Region& whole = block.region;
  const int64_t stride = stride_of(whole), width = stride_of(part);
  float* target = block.partial + (part.row - whole.row) * stride + (part.column - whole.column);
  for (int64_t i = 0; i < part.rows; ++i, target += stride, sums += width) {
    for (int64_t j = 0; j < width; j += kLanes) store(target + j, load(sums + j));
  }
}

// Whether finish() would only copy the sums, so that a kernel may store them in `out` itself.
CKT_INLINE bool only_copies(const Product& product) {
  return product.out.dtype == (product.has_integer_sums() ? DType::int32 : DType::fp32) &&
         product.out.column_stride == 1 && !has_arithmetic(product);
}

// Starts to fetch the lines that finish() will write, if the result's rows are dense.
class ResultPrefetcher {
 public:
  CKT_INLINE ResultPrefetcher(const MatrixRef& out, const Region& strip)
      : size_(size_of(out.dtype)),
        first_(static_cast<const char*>(out.data) +
               strip.offset_in(out, strip.row, strip.column) * size_),
        row_bytes_(out.row_stride * size_),
        rows_(out.column_stride == 1 ? strip.rows : 0) {}

  // For a tile of the strip.
  CKT_INLINE void fetch(int64_t column, int64_t columns) const {
    const int64_t last = columns * size_ - 1;
    const char* row = first_ + column * size_;
    for (int64_t i = 0; i < rows_; ++i, row += row_bytes_) {
      __builtin_prefetch(row, 0, 2);
      if (kTileColumns > kCacheLineFloats) __builtin_prefetch(row + last / 2, 0, 2);
      __builtin_prefetch(row + last, 0, 2);
    }
  }

 private:
  int64_t size_;
  const char* first_;
  int64_t row_bytes_;
  int64_t rows_;
};

}  // namespace ckt::cpu::CKT_CPU_ISA
