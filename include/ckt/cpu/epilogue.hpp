// Turns finished fp32 sums into the result.
#pragma once

#include "ckt/core/gemm_params.hpp"
#include "ckt/cpu/vector.hpp"
#include "ckt/math/activation.hpp"

namespace ckt::cpu::CKT_CPU_ISA {

// A rectangle of the result.
struct Region {
  int64_t row;
  int64_t column;
  int64_t rows;
  int64_t columns;

  // Its sums are kept row-major, each row padded to whole vectors.
  CKT_INLINE int64_t stride() const { return round_up(columns, kLanes); }
};

// Calls action(elements, column stride, columns left, sums) for each vector of the region.
template <class Action>
CKT_INLINE void for_each_vector(const MatrixRef matrix, const Region region, float* sums,
                                const Action action) {
  with_type(matrix.dtype, [=]<class T>(T) {
    T* const first = static_cast<T*>(matrix.data) + region.row * matrix.row_stride +
                     region.column * matrix.column_stride;
    const int64_t dense = matrix.column_stride == 1 ? region.columns / kLanes * kLanes : 0;
    const int64_t stride = region.stride();
    for (int64_t i = 0; i < region.rows; ++i) {
      for (int64_t j = 0; j < dense; j += kLanes) {
        action(first + i * matrix.row_stride + j, 1, kLanes, sums + i * stride + j);
      }
    }
    for (int64_t j = dense; j < region.columns; j += kLanes) {
      for (int64_t i = 0; i < region.rows; ++i) {
        action(first + i * matrix.row_stride + j * matrix.column_stride, matrix.column_stride,
               region.columns - j, sums + i * stride + j);
      }
    }
  });
}

inline void add_scaled(const MatrixRef& matrix, float scale, const Region& region, float* sums) {
  for_each_vector(matrix, region, sums, [=](auto* from, int64_t stride, int64_t left, float* sum) {
    store(sum, multiply_add(broadcast(scale), load(from, stride, left), load(sum)));
  });
}

// For a column-major result, whose elements would otherwise be written one by one.
template <class T>
void store_transposed(const MatrixRef out, const Region region, const float* sums) {
  T* const first = static_cast<T*>(out.data) + region.row + region.column * out.column_stride;
  for (int64_t column = 0; column < region.columns; column += kLanes) {
    for (int64_t row = 0; row < region.rows; row += kLanes) {
      Vector block[kLanes];
      CKT_CPU_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        block[i] = load(sums + smaller(row + i, region.rows - 1) * region.stride() + column);
      }
      transpose(block);
      const int64_t columns = smaller<int64_t>(kLanes, region.columns - column);
#pragma GCC unroll 1
      for (int j = 0; j < columns; ++j) {
        store(first + row + (column + j) * out.column_stride, 1, region.rows - row, block[j]);
      }
    }
  }
}

// Overwrites the sums, whose padding must be initialised. All of the region's `c` is read before
// any of `out` is written.
inline void finish(const Epilogue& epilogue, const Region& region, float* sums) {
  const int count = static_cast<int>(region.rows * region.stride());
  if (const float alpha = epilogue.alpha; alpha != 1) {
    for (int i = 0; i < count; i += kLanes) store(sums + i, alpha * load(sums + i));
  }
  if (epilogue.bias.data) add_scaled(epilogue.bias, 1, region, sums);
  if (epilogue.c.data && epilogue.beta != 0) add_scaled(epilogue.c, epilogue.beta, region, sums);
  math::activate(epilogue, sums, count);
  const MatrixRef& out = epilogue.out;
  if (out.row_stride == 1 && out.column_stride != 1 && region.rows >= 8) {
    return with_type(out.dtype, [&]<class T>(T) { store_transposed<T>(out, region, sums); });
  }
  for_each_vector(out, region, sums, [](auto* to, int64_t stride, int64_t left, const float* sum) {
    store(to, stride, left, load(sum));
  });
}

// Whether finish() would only copy the sums, so that a kernel may store them in `out` itself.
CKT_INLINE bool only_copies(const Epilogue& epilogue) {
  return epilogue.out.dtype == DType::fp32 && epilogue.out.column_stride == 1 &&
         epilogue.alpha == 1 && !epilogue.bias.data && !epilogue.c.data &&
         epilogue.activation == Activation::none;
}

// Starts to fetch the lines that finish() will write.
CKT_INLINE void prefetch_result(const MatrixRef& out, const Region& region) {
  if (out.column_stride != 1) return;
  const int64_t size = size_of(out.dtype);
  const int64_t last = region.columns * size - 1;
  const char* row =
      static_cast<const char*>(out.data) + (region.row * out.row_stride + region.column) * size;
  for (int64_t i = 0; i < region.rows; ++i, row += out.row_stride * size) {
    for (int64_t offset = 0; offset < last; offset += kCacheLineBytes) {
      __builtin_prefetch(row + offset, 0, 2);
    }
    __builtin_prefetch(row + last, 0, 2);
  }
}

}  // namespace ckt::cpu::CKT_CPU_ISA
