// Copies a convolution's tensor to other strides. A tile passes through LDS, so that on each side
// neighbouring lanes touch neighbouring addresses.
#pragma once

#include "ckt/arch/arch.hpp"
#include "ckt/core/rearrange_params.hpp"

namespace ckt::wave {

// One instance serves every type of its element's size.
template <class Config>
struct Rearrange {
  using Params = RearrangeParams;
  using Side = Params::Side;
  using Bits = Conditional<sizeof(typename Config::Element) == 4, uint32_t, uint16_t>;
  using Words = arch::Words<kVectorBytes>;
  static constexpr int kRun = kVectorBytes / sizeof(Bits);
  static constexpr int kRunsPerThread = Params::kRuns / Config::threads;

  CKT_DEVICE static void run(const Params& params, arch::Lds lds) {
    arch::wait_for_previous_kernel();
    if (params.source.has_vectors) {
      read_vectors(params, lds);
    } else {
      read_elements(params, lds);
    }
    arch::block_barrier();
    write(params, lds);
  }

 private:
  struct Place {
    Bits* first;
    int count;  // Of the run's elements that exist, if below kRun. It may be negative.
    uint32_t in_lds;
  };

  CKT_DEVICE static Place place_of(const Params& params, const Side& side, int turn) {
    const uint32_t index = turn * Config::threads + arch::thread_index();
    const int log2_width = params.log2_tile_width, log2_height = Params::kLog2Runs - log2_width;
    const uint32_t last = (1u << log2_width) - 1;
    const uint32_t down = side.is_by_rows ? index & ((1u << log2_height) - 1) : index >> log2_width;
    const uint32_t across = side.is_by_rows ? index >> log2_height : index & last;
    // Eight runs that follow on, along a row or a column, then lie in different banks.
    const uint32_t slot = down << log2_width | across;
    const uint32_t swizzled = slot ^ (slot >> larger(log2_width, 3) & last & 7);

    const uint32_t tile_row = params.tiles_abreast.quotient(arch::block_index());
    const uint32_t tile_column = arch::block_index() - tile_row * params.tiles_abreast.divisor;
    uint32_t row = tile_row << log2_height | down;
    const uint32_t column = tile_column << log2_width | across;
    const bool exists = row < params.rows && column < params.columns;
    const uint32_t group = params.runs_per_group.quotient(column);
    const uint32_t channel = (column - group * params.runs_per_group.divisor) * kRun;
    int64_t offset = group * side.group_stride + channel * side.channel_stride;
    // Most tensors have merged into two dimensions.
    offset += peel(row, params.row_sizes[0]) * side.row_strides[0];
    if (CKT_RARELY(params.rank > 2)) {
      offset += peel(row, params.row_sizes[1]) * side.row_strides[1];
      offset += peel(row, params.row_sizes[2]) * side.row_strides[2];
      offset += row * side.row_strides[3];
    } else {
      offset += row * side.row_strides[1];
    }
    return {static_cast<Bits*>(side.data) + offset,
            exists ? side.channels - static_cast<int>(channel) : 0, swizzled * kVectorBytes};
  }

  CKT_DEVICE static uint32_t peel(uint32_t& index, const FastDivisor& size) {
    const uint32_t all = index;
    index = size.quotient(all);
    return all - index * size.divisor;
  }

  CKT_DEVICE static void read_vectors(const Params& params, arch::Lds lds) {
    Place places[kRunsPerThread];
    Words runs[kRunsPerThread];
    CKT_UNROLL
    for (int turn = 0; turn < kRunsPerThread; ++turn) {
      const Place& place = places[turn] = place_of(params, params.source, turn);
      runs[turn] = Words{};
      if (place.count > 0) runs[turn] = arch::global_load(reinterpret_cast<Words*>(place.first));
    }
    CKT_UNROLL
    for (int turn = 0; turn < kRunsPerThread; ++turn) {
      arch::lds_store<kVectorBytes>(lds, places[turn].in_lds, runs[turn]);
    }
  }

  // Nothing is packed until sixteen loads are in flight: each brings a warp only a line or less.
  CKT_DEVICE static void read_elements(const Params& params, arch::Lds lds) {
    constexpr int kAtOnce = 16 / kRun;
    CKT_KEEP_ROLLED
    for (int first = 0; first < kRunsPerThread; first += kAtOnce) {
      Place places[kAtOnce];
      CKT_UNROLL
      for (int r = 0; r < kAtOnce; ++r) places[r] = place_of(params, params.source, first + r);
      uint32_t values[kAtOnce][kRun];
      CKT_UNROLL
      for (int r = 0; r < kAtOnce; ++r) {
        const Bits* element = places[r].first;
        CKT_UNROLL
        for (int i = 0; i < kRun; ++i, element += params.source.channel_stride) {
          values[r][i] = i < places[r].count ? arch::global_load(element) : 0;
        }
      }
      CKT_UNROLL
      for (int r = 0; r < kAtOnce; ++r) {
        Array<uint32_t, 4> words;
        CKT_UNROLL
        for (int i = 0; i < 4; ++i) {
          words[i] = kRun == 4 ? values[r][i]
                               : values[r][2 * i % kRun] | values[r][(2 * i + 1) % kRun] << 16;
        }
        arch::lds_store<kVectorBytes>(lds, places[r].in_lds, bit_cast<Words>(words));
      }
    }
  }

  CKT_DEVICE static void write(const Params& params, arch::Lds lds) {
    const Side& side = params.destination;
    CKT_KEEP_ROLLED
    for (int turn = 0; turn < kRunsPerThread; ++turn) {
      const Place place = place_of(params, side, turn);
      const Words words = arch::lds_load<kVectorBytes>(lds, place.in_lds);
      if (side.has_vectors) {
        if (place.count > 0) arch::global_store(reinterpret_cast<Words*>(place.first), words);
        continue;
      }
      const auto run = bit_cast<Array<Bits, kRun>>(words);
      Bits* element = place.first;
      CKT_UNROLL
      for (int i = 0; i < kRun; ++i, element += side.channel_stride) {
        if (i < place.count) arch::global_store(element, run[i]);
      }
    }
  }
};

}  // namespace ckt::wave
