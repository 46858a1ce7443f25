// GEMM for skinny shapes, where memory sets the pace. The larger operand, made B, is read once and
// in place, in long runs that the hardware prefetches; only the few rows of A are copied.
#pragma once

#include "ckt/cpu/gemm_packed.hpp"
#include "ckt/cpu/gemm_shape.hpp"
#include "ckt/cpu/pack.hpp"
#include "ckt/cpu/schedule.hpp"

namespace ckt::cpu::CKT_CPU_ISA {

inline constexpr int64_t kDirectBlockRows = 24;
inline constexpr int64_t kDirectBlockSums = 16 * 1024;
inline constexpr int64_t kDirectStepWords = 4096;

// Where the sums of some rows of A and some lines of B lie.
struct Sums {
  float* data;
  int64_t row_stride;
  int64_t line_stride;
};

// Each form adds the product of kRows rows of A and one piece of B to the sums. A piece has at most
// kLines lines and kWords words, and stays in cache for the next rows.

// For a B whose columns are dense: the lanes run along K, and are summed at the end.
struct DotProducts {
  static constexpr int kMostRows = kRegisters == 32 ? 6 : 3;
  static constexpr int64_t kLines = 4;
  static constexpr int64_t kWords = kDirectStepWords;
  static constexpr int64_t kLeastSliceDepth = 16384;

  template <int kRows, class T>
  static void add_product(const PackedRows a, const Operand<T> b, const Sums sums) {
    // At the edge the last line is repeated, and the extra sums are dropped.
    const T* lines[kLines];
    Vector totals[kRows][kLines];
    CKT_CPU_UNROLL
    for (int j = 0; j < kLines; ++j) {
      lines[j] = b.at(smaller<int64_t>(j, b.lines - 1), 0);
      CKT_CPU_UNROLL
      for (int i = 0; i < kRows; ++i) totals[i][j] = Vector{};
    }
    const auto add_words = [&](int64_t word, const auto& read_line) __attribute__((always_inline)) {
      Vector rows[kRows];
      CKT_CPU_UNROLL
      for (int i = 0; i < kRows; ++i) rows[i] = load(a.at(i, word));
      CKT_CPU_UNROLL
      for (int j = 0; j < kLines; ++j) {
        const Vector line = read_line(j);
        CKT_CPU_UNROLL
        for (int i = 0; i < kRows; ++i) {
          totals[i][j] = multiply_add_words<kPerWord<T>>(rows[i], line, totals[i][j]);
        }
      }
    };

    // The ragged end goes first: its calls would push live totals out of their registers.
    const int64_t dense_words = b.depth / (kLanes * kPerWord<T>)*kLanes;
    if (dense_words < b.words()) {
      Vector ends[kLines] = {};
      for (int j = 0; j < b.lines; ++j) ends[j] = b.along(j, dense_words);
      add_words(dense_words, [&](int j) { return ends[j]; });
    }

    for (int64_t word = 0; word < dense_words; word += kLanes) {
      add_words(word, [&](int j) { return b.dense_along(lines[j] + word * kPerWord<T>); });
    }
    CKT_CPU_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Quad total = sum_lanes(totals[i][0], totals[i][1], totals[i][2], totals[i][3]);
      CKT_CPU_UNROLL
      for (int j = 0; j < kLines; ++j) {
        if (j < b.lines) sums.data[i * sums.row_stride + j * sums.line_stride] += total[j];
      }
    }
  }
};

// For a B whose rows are dense: a few rows at a time, each scaled by an element of A.
struct ScaledRows {
  static constexpr int kMostRows = 4;
  static constexpr int64_t kLines = kDirectBlockSums;  // A whole block, so they stay adjacent.
  static constexpr int64_t kWords = 8;
  static constexpr int64_t kLeastSliceDepth = 512;

  template <int kRows, int kVectors, class T, class Read>
  CKT_INLINE static void add_columns(const PackedRows& a, int64_t words, float* sums,
                                     int64_t stride, const Read& read) {
    Vector totals[kRows][kVectors];
    CKT_CPU_UNROLL
    for (int i = 0; i < kRows; ++i) {
      CKT_CPU_UNROLL
      for (int j = 0; j < kVectors; ++j) totals[i][j] = Vector{};
    }
#pragma GCC unroll 1
    for (int64_t word = 0; word < words; ++word) {
      Vector columns[kVectors];
      CKT_CPU_UNROLL
      for (int j = 0; j < kVectors; ++j) columns[j] = read(j * kLanes, word);
      CKT_CPU_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const Vector scale = broadcast_word(a.at(i, word));
        CKT_CPU_UNROLL
        for (int j = 0; j < kVectors; ++j) {
          totals[i][j] = multiply_add_words<kPerWord<T>>(scale, columns[j], totals[i][j]);
        }
      }
    }
    CKT_CPU_UNROLL
    for (int i = 0; i < kRows; ++i) {
      CKT_CPU_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        float* const sum = sums + i * stride + j * kLanes;
        store(sum, load(sum) + totals[i][j]);
      }
    }
  }

  template <int kRows, class T>
  static void add_product(const PackedRows a, const Operand<T> b, const Sums sums) {
    constexpr int kVectors = kRegisters == 32 || kRows <= 2 ? 4 : 2;
    const int64_t dense_lines = b.depth % kPerWord<T> == 0 ? b.lines : 0;
    const int64_t word_stride = kPerWord<T> * b.depth_stride;
    int64_t line = 0;
    for (; line + kVectors * kLanes <= dense_lines; line += kVectors * kLanes) {
      add_columns<kRows, kVectors, T>(
          a, b.words(), sums.data + line, sums.row_stride, [&](int j, int64_t word) {
            return b.dense_across(b.data + word * word_stride + line + j);
          });
    }
    for (; line < b.lines; line += kLanes) {
      add_columns<kRows, 1, T>(a, b.words(), sums.data + line, sums.row_stride,
                               [&](int, int64_t word) { return b.across(line, word); });
    }
  }
};

template <class Form, int kRows = Form::kMostRows, class T>
CKT_INLINE void add_rows(int64_t rows, const PackedRows& a, const Operand<T>& b, const Sums& sums) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return add_rows<Form, kRows - 1>(rows, a, b, sums);
  }
  Form::template add_product<kRows>(a, b, sums);
}

template <class Form, class T>
void multiply_direct_block(const GemmParams& problem, const Region& block) {
  const Operand<T> a = rows_of_a<T>(problem, block);
  const Operand<T> b = columns_of_b<T>(problem, block);
  const int64_t stride = block.stride();
  const int64_t sums_size = round_up(block.rows * stride, kCacheLineFloats);
  const int64_t a_stride =
      round_up(smaller(a.words(), kDirectStepWords), kCacheLineFloats) + kCacheLineFloats;
  float* const sums = scratch(Scratch::task, sums_size + block.rows * a_stride);
  const PackedRows packed_a = {sums + sums_size, a_stride};
  __builtin_memset(sums, 0, sums_size * sizeof(float));

  // A piece's lines are spread over the block, so that the next piece continues each one's stream.
  const int64_t pieces = ceil_div(block.columns, Form::kLines);
  for (int64_t first = 0; first < a.words(); first += kDirectStepWords) {
    pack(a.part(0, block.rows, first, kDirectStepWords), packed_a);
    const int64_t words = smaller(kDirectStepWords, a.words() - first);
    for (int64_t word = 0; word < words; word += Form::kWords) {
      for (int64_t line = 0; line < pieces; ++line) {
        Operand<T> piece = b.part(line, block.columns, first + word, Form::kWords);
        piece.line_stride *= pieces;
        piece.lines = ceil_div(piece.lines, pieces);
        for (int64_t row = 0; row < block.rows; row += Form::kMostRows) {
          add_rows<Form>(block.rows - row, {packed_a.at(row, word), a_stride}, piece,
                         {sums + row * stride + line, stride, pieces});
        }
      }
    }
  }
  finish(problem.epilogue, block, sums);
}

template <class Form>
void run_direct(const GemmParams& problem) {
  const int64_t rows = smaller(problem.m, kDirectBlockRows);
  with_operand_type(problem.a.dtype, [&]<class T>(T) {
    run_blocks(problem,
               {.rows = {.tile = kDirectBlockRows, .most = kDirectBlockRows, .fetch_cost = kLanes},
                .columns = {.tile = 4 * kLanes, .most = kDirectBlockSums / rows, .fetch_cost = 4},
                .least_slice_depth = Form::kLeastSliceDepth},
               multiply_direct_block<Form, T>);
  });
}

inline void gemm_direct(const GemmParams& given) {
  const GemmParams problem = direct_path_transposes(given) ? transposed(given) : given;
  switch (direct_form(problem.b, problem.n, problem.k)) {
    case DirectForm::dot_products:
      return run_direct<DotProducts>(problem);
    case DirectForm::scaled_rows:
      return run_direct<ScaledRows>(problem);
    case DirectForm::none:
      return gemm_packed(given);
  }
}

}  // namespace ckt::cpu::CKT_CPU_ISA
