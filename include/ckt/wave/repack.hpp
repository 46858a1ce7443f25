// Copies an operand into the form that a kernel reads: aligned, and if need be transposed,
// shuffled or widened.
#pragma once
#include "ckt/core/helper_params.hpp"
#include "ckt/map/shuffle.hpp"
#include "ckt/wave/elementwise.hpp"

namespace ckt::wave {

// `Bits` is an unsigned integer as wide as the source's elements.
template <class Config, class Bits, bool kWidens>
struct CopyLines {
  using Params = RepackParams;
  static constexpr int kRun = kVectorBytes / (kWidens ? 2 : sizeof(Bits));
  static constexpr int kRunWords = kRun * sizeof(Bits) / 4;
  static constexpr int kPerWord = 4 / sizeof(Bits);
  using Run = Array<Bits, kRun>;

  CKT_DEVICE static void run(const Params& params, arch::Lds) {
    int64_t matrix =
        params.first_thread + int64_t{arch::block_index()} * Config::threads + arch::thread_index();
    if (matrix >= params.threads) return;
    const Bits* source = static_cast<const Bits*>(params.source);
    int64_t index = matrix;
    if (params.threads > params.threads_per_matrix) {
      index = peel(matrix, params.threads_per_matrix);
      int64_t outer = matrix;
      source += peel(outer, params.inner_batch) * params.batch_strides[1];
      source += outer * params.batch_strides[0];
    } else {
      matrix = 0;
    }

    if (!params.crosswise) {
      const int64_t vector = peel(index, params.vectors_per_line);
      return write(params, matrix, index, vector, read(params, source, index, vector * kRun));
    }
    const int64_t abreast = peel(index, kRepackAbreast);
    const int64_t vector = peel(index, params.vectors_per_line);
    const int64_t line = (index * kRepackAbreast + abreast) * kPerWord;
    Run runs[kPerWord];
    read_crosswise(params, source, line, vector * kRun, runs);
    CKT_UNROLL
    for (int i = 0; i < kPerWord; ++i) {
      if (line + i < params.padded_lines) write(params, matrix, line + i, vector, runs[i]);
    }
  }

 private:
  CKT_DEVICE static Run read(const Params& params, const Bits* source, int64_t line,
                             int64_t position) {
    if (line >= params.lines) return {};
    source += params.source_is_shuffled
                  ? map::shuffled_index<uint64_t>(line, position, params.pitch, 4 * kPerWord)
                  : line * params.pitch + position * params.step;
    const bool is_inside = position >= kRun && position + 2 * kRun <= params.length;
    if (is_inside && params.step == 1 && !params.source_is_shuffled) return read_shifted(source);
    Run run = {};
    CKT_UNROLL
    for (int i = 0; i < kRun; ++i, source += params.step) {
      if (position + i < params.length) run[i] = arch::global_load(source);
    }
    return run;
  }

  // From the two aligned runs that it straddles.
  CKT_DEVICE static Run read_shifted(const Bits* first) {
    using Aligned = arch::Words<4 * kRunWords>;
    const uint32_t shift = reinterpret_cast<uintptr_t>(first) % sizeof(Aligned);
    const auto* aligned =
        reinterpret_cast<const Aligned*>(reinterpret_cast<const char*>(first) - shift);
    const Array<Aligned, 2> both{arch::global_load(aligned), arch::global_load(aligned + 1)};
    auto words = bit_cast<Array<uint32_t, 2 * kRunWords>>(both);
    CKT_UNROLL
    for (int by = 1; by < kRunWords; by *= 2) {
      const uint32_t moves = shift & 4 * by ? ~0u : 0;
      CKT_UNROLL
      for (int i = 0; i + by < 2 * kRunWords; ++i) {
        words[i] = (words[i + by] & moves) | (words[i] & ~moves);
      }
    }
    Array<uint32_t, kRunWords> run;
    CKT_UNROLL
    for (int i = 0; i < kRunWords; ++i) {
      run[i] = static_cast<uint32_t>((uint64_t{words[i + 1]} << 32 | words[i]) >> shift % 4 * 8);
    }
    return bit_cast<Run>(run);
  }

  CKT_DEVICE static void read_crosswise(const Params& params, const Bits* source, int64_t line,
                                        int64_t position, Run (&runs)[kPerWord]) {
    source += line + position * params.step;
    CKT_UNROLL
    for (int i = 0; i < kRun; ++i, source += params.step) {
      uint32_t word = 0;
      if (position + i < params.length && line + kPerWord <= params.lines) {
        word = arch::global_load(reinterpret_cast<const uint32_t*>(source));
      } else if (position + i < params.length) {
        CKT_KEEP_ROLLED
        for (int j = 0; line + j < params.lines; ++j) {
          word |= uint32_t{arch::global_load(source + j)} << 8 * sizeof(Bits) * j;
        }
      }
      CKT_UNROLL
      for (int j = 0; j < kPerWord; ++j) runs[j][i] = Bits(word >> 8 * sizeof(Bits) * j);
    }
  }

  CKT_DEVICE static void write(const Params& params, int64_t matrix, int64_t line, int64_t vector,
                               const Run& run) {
    const int64_t pitch = params.vectors_per_line;
    const int64_t index = params.shuffles ? map::shuffled_index<uint64_t>(line, vector, pitch, 1)
                                          : line * pitch + vector;
    auto* place = static_cast<arch::Words<16>*>(params.destination) +
                  matrix * params.padded_lines * pitch + index;
    if constexpr (kWidens) {
      Array<uint16_t, kRun> wide;
      CKT_UNROLL
      for (int i = 0; i < kRun; ++i) {
        wide[i] = bit_cast<uint32_t>(widen_byte(run[i], params.source_dtype)) >> 16;
      }
      arch::global_store(place, bit_cast<arch::Words<16>>(wide));
    } else {
      arch::global_store(place, bit_cast<arch::Words<16>>(run));
    }
  }
};

// One instance serves every type of its element's size.
template <class Config, int kBytes = sizeof(typename Config::Element)>
using Repack = CopyLines<
    Config, Conditional<kBytes == 4, uint32_t, Conditional<kBytes == 2, uint16_t, uint8_t>>, false>;

// From any 8-bit float to bf16.
template <class Config>
using Widen = CopyLines<Config, uint8_t, true>;

}  // namespace ckt::wave
