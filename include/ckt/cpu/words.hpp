// Reads an operand as the multiplier takes it, in 32-bit words. A word is a float or, where the
// instruction set multiplies bf16, two elements that are neighbours in depth. For int8 it is two
// neighbours as 16-bit integers, or on the matrix unit four as they are.
#pragma once

#include "ckt/cpu/bytes.hpp"
#include "ckt/cpu/operand.hpp"

namespace ckt::cpu::CKT_CPU_ISA {

// For an element's type, or for that of its sums.
template <class T>
inline constexpr int kPerWord =
    kSameType<T, int8_t> || kSameType<T, int32_t> ? (kHasMatrixUnit ? 4 : 2)
                                                  : (kMultipliesBf16 ? 2 : 1);

// A word of an int8 panel, whose rows are interleaved in twos. It counts as one element.
struct Int8Pair {
  int8_t values[2];
};

template <class T>
using SumOfWords = Conditional<kSameType<T, Int8Pair>, int32_t, SumOf<T>>;

// Unsigned, as integer sums wrap round.
template <class Sum>
using SumLanes = Conditional<kSameType<Sum, float>, Vector, Bits>;

CKT_INLINE Vector multiply_add_words(Vector a, Vector b, Vector sum) {
#if defined(CKT_CPU_AVX512_BF16)
  return multiply_add_pairs(a, b, sum);
#else
  return multiply_add(a, b, sum);
#endif
}

CKT_INLINE Bits multiply_add_words(Vector a, Vector b, Bits sum) {
  return multiply_add_shorts(a, b, sum);
}

// As an integer, since a word need not be a float.
CKT_INLINE Vector broadcast_word(const float* word) {
  return Vector(read_bytes<uint32_t>(word) + Bits{});
}

// Calls action(Sum{}) with the type in which products of `dtype` are added.
template <class Action>
CKT_INLINE void with_sum_type([[maybe_unused]] DType dtype, const Action& action) {
  if constexpr (kMultipliesInt8) {
    if (dtype == DType::int8) return action(int32_t{});
  }
  action(float{});
}

// Calls action(T{}) with the type of A or B. The bf16 sets leave fp32 and fp16 to avx512.
template <class Sum, class Action>
CKT_INLINE void with_operand_type([[maybe_unused]] DType dtype, const Action& action) {
  if constexpr (kSameType<Sum, int32_t>) {
    action(int8_t{});
  } else if (is_byte_float(dtype)) {
    dtype == DType::fp8 || dtype == DType::bf8 ? action(OcpByte{}) : action(AnyByte{});
  } else if constexpr (kMultipliesBf16) {
    action(BFloat16{});
  } else {
    with_type(dtype, action);
  }
}

// The bytes of kLanes words, in order. Those beyond the first `count` of all, or the first
// `per_word` of each word, are zero.
template <int kBytesPerWord>
__attribute__((noinline)) Vector gather_bytes(const void* source, int64_t word_stride,
                                              int64_t byte_stride, int64_t count, int per_word) {
  uint8_t bytes[sizeof(Vector)] = {};
  const int end = unknown<int>(smaller<int64_t>(count, kLanes * kBytesPerWord));
#pragma GCC unroll 1
  for (int i = 0; i < end; ++i) {
    const int word = i / kBytesPerWord, byte = i % kBytesPerWord;
    if (byte >= per_word) continue;
    bytes[i] = static_cast<const uint8_t*>(source)[word * word_stride + byte * byte_stride];
  }
  return read_bytes<Vector>(bytes);
}

// An operand whose type is known.
template <class T>
struct Words {
  static constexpr int kPer = kPerWord<T>;
  static constexpr bool kIsByte = sizeof(T) == 1;
  // The decoder works on two vectors' worth of bytes at the price of one.
  static constexpr bool kReadsTwoVectors = kIsByte && kPer == 1;

  CKT_INLINE explicit Words(const Operand& operand)
      : data(reinterpret_cast<const T*>(operand.data)),
        line_stride(operand.line_stride),
        depth_stride(operand.depth_stride),
        lines(operand.lines),
        depth(operand.depth),
        decoder(operand.dtype) {}

  CKT_INLINE int64_t words() const { return ceil_div(depth, kPer); }

  CKT_INLINE const T* at(int64_t line, int64_t word) const {
    return data + line * line_stride + word * kPer * depth_stride;
  }

  // kLanes words of one line, all of them present and adjacent.
  CKT_INLINE Vector dense_along(const T* source) const {
    if constexpr (kSameType<T, Int8Pair>) {
      return Vector(sign_extend(read_bytes<Bytes>(source)));
    } else if constexpr (sizeof(T) * kPer == 4) {
      return read_bytes<Vector>(source);
    } else if constexpr (!kIsByte) {
      return load(source);
    } else if constexpr (kPer == 1) {
      return decode(decoder, read_half_of_bytes(source)).first;
    } else {
      return from_pairs(read_bytes<Bytes>(source));
    }
  }

  // One whole word of each of kLanes adjacent lines.
  CKT_INLINE Vector dense_across(const T* source) const {
    if constexpr (kPer == 1) {
      return dense_along(source);
    } else if constexpr (!kIsByte) {
      return pair(load(source), load(source + depth_stride));
    } else if constexpr (kPer == 2) {
      return from_pairs(pairs_across(source));
    } else {
      return Vector(zero_extend(NarrowBits(pairs_across(source))) |
                    zero_extend(NarrowBits(pairs_across(source + 2 * depth_stride))) << 16);
    }
  }

  // The same for `count` lines, of which there may be fewer. It is not for bytes.
  CKT_INLINE Vector few_across(const T* source, int64_t count) const {
    if constexpr (kPer == 2) {
      return pair(load_masked(source, count), load_masked(source + depth_stride, count));
    } else if constexpr (kHasMaskedLoad<T>) {
      return load_masked(source, count);
    } else {
      return load(source, 1, count);
    }
  }

  // 2 * kLanes adjacent elements in the decoder's units, if kReadsTwoVectors.
  CKT_INLINE TwoVectors two_in_units(const T* source) const {
    return decode_units(decoder, read_bytes<Bytes>(source));
  }

  // dense_along() and dense_across() for any strides, with zeros for what lies beyond the operand.
  CKT_INLINE Vector along(int64_t line, int64_t word) const {
    const T* source = at(line, word);
    const int64_t left = depth - word * kPer;
    if (depth_stride == 1 && left >= kLanes * kPer) return dense_along(source);
    if constexpr (kIsByte) {
      return from_bytes(gather_bytes<kPer>(source, kPer * depth_stride, depth_stride, left, kPer));
    } else if constexpr (kPer == 2) {
#if defined(CKT_CPU_AVX512_BF16)
      if (depth_stride == 1) return Vector(_mm512_maskz_loadu_epi16((1u << left) - 1, source));
#endif
      return pair(gather(source, 2 * depth_stride, (left + 1) / 2),
                  gather(source + depth_stride, 2 * depth_stride, left / 2));
    } else {
      return gather(source, depth_stride, left);
    }
  }

  CKT_INLINE Vector across(int64_t line, int64_t word) const {
    const T* source = at(line, word);
    const int64_t left = lines - line;
    const int present = kPer == 1 ? 1 : smaller<int64_t>(depth - word * kPer, kPer);
    if (line_stride == 1 && left >= kLanes && present == kPer) return dense_across(source);
    if constexpr (kSameType<T, Int8Pair>) {
      __builtin_unreachable();  // Panels are padded.
    } else if constexpr (kIsByte) {
      return from_bytes(
          gather_bytes<kPer>(source, line_stride, depth_stride, left * kPer, present));
    } else if constexpr (kPer == 2) {
      return pair(gather(source, line_stride, left),
                  gather(source + depth_stride, line_stride, present == kPer ? left : 0));
    } else {
      return gather(source, line_stride, left);
    }
  }

  // Of a preshuffled operand, the panel that starts at this line, with its padding to whole
  // vectors.
  CKT_INLINE Words panel(int64_t line) const {
    Words result = *this;
    result.data = at(line, 0);
    result.line_stride = 1;
    result.lines = smaller(depth_stride, round_up(lines - line, kLanes));
    return result;
  }

  const T* data;
  int64_t line_stride;
  int64_t depth_stride;
  int64_t lines;
  int64_t depth;
  [[no_unique_address]] Decoder<T> decoder;

 private:
  // Joins two widened bf16 numbers into a word.
  CKT_INLINE static Vector pair(Vector first, Vector second) {
    return Vector(Bits(first) >> 16 | Bits(second));
  }

  CKT_INLINE Bytes pairs_across(const T* source) const {
    return alternate(read_half_of_bytes(source), read_half_of_bytes(source + depth_stride),
                     kEachShort);
  }

  CKT_INLINE Vector from_pairs(Bytes bytes) const {
    if constexpr (kSameType<T, int8_t>) {
      return Vector(sign_extend(bytes));
    } else {
      return upper_halves(decode(decoder, bytes), kEachShort);
    }
  }

  CKT_INLINE Vector from_bytes(Vector bytes) const {
    return dense_along(reinterpret_cast<const T*>(&bytes));
  }
};

// Calls action(Words) for a preshuffled B that cannot be multiplied as it is.
template <class Sum, class Action>
CKT_INLINE void with_words_of_panels(Operand panels, const Action& action) {
  if constexpr (kSameType<Sum, float>) {
    with_operand_type<Sum>(panels.dtype, [&]<class T>(T) { action(Words<T>(panels)); });
  } else if constexpr (!kHasMatrixUnit) {
    panels.depth = ceil_div(panels.depth, 2);
    panels.line_stride /= 2;
    action(Words<Int8Pair>(panels));
  }
}

}  // namespace ckt::cpu::CKT_CPU_ISA
