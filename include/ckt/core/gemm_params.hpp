// What every GEMM kernel is told, on every back end.
#pragma once

#include "ckt/core/numbers.hpp"

namespace ckt {

// A strided matrix. Strides count elements, and may be zero or negative.
struct MatrixRef {
  void* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  DType dtype = DType::fp32;
  // Set by the planner: columns are adjacent and every row starts on kVectorBytes.
  int32_t rows_are_aligned = 0;
};

enum class Activation : int32_t {
  none,
  relu,
  gelu,
  gelu_tanh,
  silu,
  sigmoid,
  tanh,
  hardswish,
  clamp,
};

// out = activation(alpha * sum + bias + beta * c), in fp32, rounded once.
// `bias` and `c` are M x N views that broadcast by zero strides; null data means absent.
// `c` may be the very same view as `out`.
struct Epilogue {
  MatrixRef out;
  MatrixRef bias;
  MatrixRef c;
  float alpha = 1;
  float beta = 0;
  Activation activation = Activation::none;
  float clamp_low = 0;
  float clamp_high = 0;
};

// a is M x K and b is K x N, of one type.
struct GemmParams {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  MatrixRef a;
  MatrixRef b;
  Epilogue epilogue;
};

}  // namespace ckt
