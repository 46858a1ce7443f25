// Reads an operand as the multiplier takes it, in 32-bit words: a float each or, where the
// instruction set multiplies bf16, two elements that are neighbours in depth.
#pragma once

#include "ckt/cpu/vector.hpp"

namespace ckt::cpu::CKT_CPU_ISA {

template <class T>
inline constexpr int kPerWord = 1;

#if defined(CKT_CPU_AVX512_BF16)
template <>
inline constexpr int kPerWord<BFloat16> = 2;
#endif

template <int kElementsPerWord>
CKT_INLINE Vector multiply_add_words(Vector a, Vector b, Vector sum) {
#if defined(CKT_CPU_AVX512_BF16)
  if constexpr (kElementsPerWord == 2) return multiply_add_pairs(a, b, sum);
#endif
  return multiply_add(a, b, sum);
}

// As an integer, since a word need not be a float.
CKT_INLINE Vector broadcast_word(const float* word) {
  return Vector(read_bytes<uint32_t>(word) + Bits{});
}

// Part of A or B. A line is a row of A or a column of B, and depth runs along K.
template <class T>
struct Operand {
  const T* data;
  int64_t line_stride;
  int64_t depth_stride;
  int64_t lines;
  int64_t depth;

  CKT_INLINE int64_t words() const { return ceil_div(depth, kPerWord<T>); }

  CKT_INLINE const T* at(int64_t line, int64_t word) const {
    return data + line * line_stride + word * kPerWord<T> * depth_stride;
  }

  // At most so many lines and words, from the given ones on.
  CKT_INLINE Operand part(int64_t line, int64_t most_lines, int64_t word,
                          int64_t most_words) const {
    return {at(line, word), line_stride, depth_stride, smaller(most_lines, lines - line),
            smaller(most_words * kPerWord<T>, depth - word * kPerWord<T>)};
  }

  // Whether memory is better walked along each line than across the lines.
  CKT_INLINE bool runs_along_depth() const {
    if (lines == 1 || depth == 1) return lines == 1;
    return depth_stride == 1 ||
           (line_stride != 1 && __builtin_llabs(depth_stride) <= __builtin_llabs(line_stride));
  }

  // kLanes words of one line, all of them present and adjacent.
  CKT_INLINE static Vector dense_along(const T* source) {
    if constexpr (kPerWord<T> == 2) return read_bytes<Vector>(source);
    return load(source);
  }

  // One whole word of each of kLanes adjacent lines.
  CKT_INLINE Vector dense_across(const T* source) const {
    if constexpr (kPerWord<T> == 2) return pair(load(source), load(source + depth_stride));
    return load(source);
  }

  // The same two for any strides, with zeros for what lies beyond the operand.
  CKT_INLINE Vector along(int64_t line, int64_t word) const {
    const T* source = at(line, word);
    const int64_t left = depth - word * kPerWord<T>;
    if (depth_stride == 1 && left >= kLanes * kPerWord<T>) return dense_along(source);
    if constexpr (kPerWord<T> == 2) {
      return pair(gather(source, 2 * depth_stride, (left + 1) / 2),
                  gather(source + depth_stride, 2 * depth_stride, left / 2));
    }
    return gather(source, depth_stride, left);
  }

  CKT_INLINE Vector across(int64_t line, int64_t word) const {
    const T* source = at(line, word);
    const int64_t left = lines - line;
    const bool is_whole_word = (word + 1) * kPerWord<T> <= depth;
    if (line_stride == 1 && left >= kLanes && is_whole_word) return dense_across(source);
    if constexpr (kPerWord<T> == 2) {
      return pair(gather(source, line_stride, left),
                  gather(source + depth_stride, line_stride, is_whole_word ? left : 0));
    }
    return gather(source, line_stride, left);
  }

  // Joins two widened bf16 numbers into a word.
  CKT_INLINE static Vector pair(Vector first, Vector second) {
    return Vector(Bits(first) >> 16 | Bits(second));
  }
};

}  // namespace ckt::cpu::CKT_CPU_ISA
