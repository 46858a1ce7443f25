// A lane's run of up to N consecutive elements of a row in global memory, as fp32.
#pragma once

#include "ckt/arch/arch.hpp"

namespace ckt::math {

template <class T, int N>
CKT_DEVICE Array<float, N> widen_run(const Array<T, N>& elements) {
  Array<float, N> values;
  CKT_UNROLL
  for (int i = 0; i < N; ++i) values[i] = arch::to_float(elements[i]);
  return values;
}

// `To` is float or T.
template <class To, class T, int N>
CKT_DEVICE Array<To, N> run_as(const Array<T, N>& elements) {
  if constexpr (kSameType<To, float>) {
    return widen_run(elements);
  } else {
    return elements;
  }
}

// `is_vector` promises a whole, dense run on a multiple of its size or of kVectorBytes.
// Each way of loading widens for itself: done once after both, it makes GEMM's largest tiles spill.
template <class To, class T, int N>
CKT_DEVICE Array<To, N> load_as(const T* first, int64_t stride, int count, bool is_vector) {
  constexpr int kBytes = smaller<int>(N * sizeof(T), kVectorBytes);
  if constexpr (kBytes >= 4) {
    if (is_vector) {
      using Piece = arch::Words<kBytes>;
      constexpr int kPieces = N * sizeof(T) / kBytes;
      Array<Piece, kPieces> pieces;
      CKT_UNROLL
      for (int i = 0; i < kPieces; ++i) {
        pieces[i] = arch::global_load(reinterpret_cast<const Piece*>(first) + i);
      }
      return run_as<To>(bit_cast<Array<T, N>>(pieces));
    }
  }
  Array<T, N> elements = {};
  CKT_UNROLL
  for (int i = 0; i < N; ++i, first += stride) {
    if (i < count) elements[i] = arch::global_load(first);
  }
  return run_as<To>(elements);
}

template <class T, int N>
CKT_DEVICE Array<T, N> load_elements(const T* first, int64_t stride, int count, bool is_vector) {
  return load_as<T, T, N>(first, stride, count, is_vector);
}

template <class T, int N>
CKT_DEVICE Array<float, N> load_run(const T* first, int64_t stride, int count, bool is_vector) {
  return load_as<float, T, N>(first, stride, count, is_vector);
}

template <class T, int N>
CKT_DEVICE void store_elements(T* first, int64_t stride, int count, bool is_vector,
                               const Array<T, N>& elements) {
  constexpr int kBytes = smaller<int>(N * sizeof(T), kVectorBytes);
  if constexpr (kBytes >= 4) {
    if (is_vector) {
      using Piece = arch::Words<kBytes>;
      constexpr int kPieces = sizeof(elements) / kBytes;
      const auto pieces = bit_cast<Array<Piece, kPieces>>(elements);
      CKT_UNROLL
      for (int i = 0; i < kPieces; ++i) {
        arch::global_store(reinterpret_cast<Piece*>(first) + i, pieces[i]);
      }
      return;
    }
  }
  CKT_UNROLL
  for (int i = 0; i < N; ++i, first += stride) {
    if (i < count) arch::global_store(first, elements[i]);
  }
}

template <class T, int N>
CKT_DEVICE void store_run(T* first, int64_t stride, int count, bool is_vector,
                          const Array<float, N>& values) {
  Array<T, N> elements;
  CKT_UNROLL
  for (int i = 0; i < N; ++i) elements[i] = arch::from_float<T>(values[i]);
  store_elements(first, stride, count, is_vector, elements);
}

}  // namespace ckt::math
