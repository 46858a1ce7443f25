// The two products of a few rows with keys or values that are read in place. Lanes run along a
// head's columns, and the arithmetic is fp32 on every instruction set.
#pragma once

#include "ckt/core/attention_params.hpp"
#include "ckt/cpu/bytes.hpp"

namespace ckt::cpu::CKT_CPU_ISA::attention {

inline constexpr int kMostDecodeRows = kHasMatrixUnit ? 8 : smaller(kTileColumns, 16);
inline constexpr int kScorePitch = round_up(kMostDecodeRows, kLanes);

// Rows are read so many columns at a time.
inline constexpr int kChunk = 2 * kLanes;

// bf16 comes as its even and its odd columns, and fp8 in the decoder's units: both take half the
// instructions so.
template <class T>
CKT_INLINE TwoVectors read_chunk(const char* row, int column) {
  const T* const source = reinterpret_cast<const T*>(row) + column;
  if constexpr (kSameType<T, BFloat16>) {
    const Bits pairs = read_bytes<Bits>(source);
    return {Vector(pairs << 16), Vector(pairs & 0xffff0000u)};
  } else if constexpr (kSameType<T, OcpByte>) {
    return decode_units(Decoder<T>(DType::fp8), read_bytes<Bytes>(source));
  } else {
    return {load(source), load(source + kLanes)};
  }
}

// Some rows of k or v, each of whole chunks, and as many others to fetch meanwhile.
struct DecodeBlock {
  const char* const* rows;
  const char* const* later;
  int count;
  int width;
};

// Goes through rows in the order of their memory, which the processor's own prefetcher then
// follows.
template <class T>
class Fetcher {
 public:
  CKT_INLINE explicit Fetcher(const DecodeBlock& block)
      : row_(block.later), row_bytes_(block.width * sizeof(T)) {}

  template <int kChunks>
  CKT_INLINE void advance() {
    constexpr size_t kBytes = kChunks * kChunk * sizeof(T);
    const uintptr_t first = reinterpret_cast<uintptr_t>(*row_) + offset_;
    CKT_CPU_UNROLL
    for (size_t byte = 0; byte < kBytes; byte += kCacheLineBytes) {
      __builtin_prefetch(reinterpret_cast<const void*>(first + byte), 0, 2);
    }
    offset_ += kBytes;
    if (offset_ < row_bytes_) return;
    offset_ = 0;
    ++row_;
  }

 private:
  const char* const* row_;
  size_t row_bytes_;
  size_t offset_ = 0;
};

// Scores go by key, and then by row. The block's rows must be repeated up to a multiple of four.
template <class T, int kRows>
__attribute__((noinline)) void dot_keys(const DecodeBlock block, const float* queries,
                                        float* scores) {
  constexpr int kKeys = kRows * 4 <= kRegisters / 2 ? 4 : 2;
  Fetcher<T> fetcher(block);
  for (int key = 0; key < block.count; key += kKeys) {
    Vector sums[kKeys * kRows] = {};
#pragma GCC unroll 1
    for (int column = 0; column < block.width; column += kChunk) {
      CKT_CPU_UNROLL
      for (int j = 0; j < kKeys; j += 2) fetcher.template advance<2>();
      CKT_CPU_UNROLL
      for (int j = 0; j < kKeys; ++j) {
        const auto [first, second] = read_chunk<T>(block.rows[key + j], column);
        CKT_CPU_UNROLL
        for (int i = 0; i < kRows; ++i) {
          const float* const query = queries + i * kMaxHeadSize + column;
          Vector& sum = sums[j * kRows + i];
          sum = multiply_add(second, load(query + kLanes), multiply_add(first, load(query), sum));
        }
      }
    }
    CKT_CPU_UNROLL
    for (int n = 0; n < kKeys * kRows; n += 4) {
      const FloatQuad dots = sum_lanes(sums[n], sums[n + 1], sums[n + 2], sums[n + 3]);
      CKT_CPU_UNROLL
      for (int e = 0; e < 4; ++e) {
        scores[(key + (n + e) / kRows) * kScorePitch + (n + e) % kRows] = dots[e];
      }
    }
  }
}

template <class T, int kRows, int kChunks>
CKT_INLINE void add_chunks(const DecodeBlock& block, int column, const float* weights,
                           float* totals, Fetcher<T>& fetcher) {
  Vector sums[kRows][2 * kChunks] = {};
#pragma GCC unroll 1
  for (int key = 0; key < block.count; ++key) {
    fetcher.template advance<kChunks>();
    CKT_CPU_UNROLL
    for (int j = 0; j < kChunks; ++j) {
      const auto [first, second] = read_chunk<T>(block.rows[key], column + j * kChunk);
      CKT_CPU_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const Vector weight = broadcast(weights[key * kScorePitch + i]);
        sums[i][2 * j] = multiply_add(weight, first, sums[i][2 * j]);
        sums[i][2 * j + 1] = multiply_add(weight, second, sums[i][2 * j + 1]);
      }
    }
  }
  CKT_CPU_UNROLL
  for (int i = 0; i < kRows; ++i) {
    CKT_CPU_UNROLL
    for (int j = 0; j < 2 * kChunks; ++j) {
      float* const total = totals + i * kMaxHeadSize + column + j * kLanes;
      store(total, load(total) + sums[i][j]);
    }
  }
}

template <class T, int kRows>
__attribute__((noinline)) void add_values(const DecodeBlock block, const float* weights,
                                          float* totals) {
  Fetcher<T> fetcher(block);
  int column = 0;
  if constexpr (kRows * 4 <= kRegisters / 2) {
    for (; column + kChunk < block.width; column += 2 * kChunk) {
      add_chunks<T, kRows, 2>(block, column, weights, totals, fetcher);
    }
  }
  for (; column < block.width; column += kChunk) {
    add_chunks<T, kRows, 1>(block, column, weights, totals, fetcher);
  }
}

}  // namespace ckt::cpu::CKT_CPU_ISA::attention
