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
  using Bits = Conditional<sizeof(typename Config::Element) == 4, uint32_t, uint16_t>;
  using Words = arch::Words<kVectorBytes>;
  static constexpr int kRun = kVectorBytes / sizeof(Bits);
  static constexpr int kTurns = Params::kRuns >> Params::kLog2Threads;
  static_assert(Config::threads == 1 << Params::kLog2Threads);

  CKT_DEVICE static void run(const Params& params, arch::Lds lds) {
    const Share source(params, params.source);
    arch::wait_for_previous_kernel();
    if (params.source.has_vectors) {
      read_vectors(source, lds);
    } else {
      read_elements(source, lds);
    }
    arch::block_barrier();
    write(Share(params, params.destination), lds);
  }

 private:
  // A thread's runs on one side. They are of one column, so a turn costs only a row's address.
  class Share {
   public:
    CKT_DEVICE Share(const Params& params, const Params::Side& side) : side(side), params_(params) {
      const uint32_t thread = arch::thread_index();
      const int log2_width = params.log2_tile_width;
      const uint32_t last = (1u << log2_width) - 1;
      rows_per_turn_ = Config::threads >> log2_width;
      const uint32_t down = side.is_by_rows ? thread & (rows_per_turn_ - 1) : thread >> log2_width;
      const uint32_t across =
          side.is_by_rows ? thread >> (Params::kLog2Threads - log2_width) : thread & last;
      // Eight runs that follow on, along a row or a column, then lie in different banks.
      const uint32_t slot = down << log2_width | across;
      slot_ = slot ^ (slot >> larger(log2_width, 3) & last & 7);

      uint32_t tile = arch::block_index();
      uint32_t group = peel(tile, params.tiles_abreast) << log2_width | across;
      const bool exists = group < params.columns;
      const uint32_t channel = peel(group, params.runs_per_group) * kRun;
      row_ = tile * kTurns * rows_per_turn_ + down;
      count_ = exists ? side.channels - static_cast<int>(channel) : 0;
      column_ =
          static_cast<Bits*>(side.data) + group * side.group_stride + channel * side.channel_stride;
    }

    CKT_DEVICE Bits* first(int turn) const {
      uint32_t row = row_ + turn * rows_per_turn_;
      int64_t offset = peel(row, params_.row_sizes[0]) * side.row_strides[0];
      // Most tensors have merged into two dimensions.
      if (!CKT_RARELY(params_.rank > 2)) return column_ + offset + row * side.row_strides[1];
      offset += peel(row, params_.row_sizes[1]) * side.row_strides[1];
      offset += peel(row, params_.row_sizes[2]) * side.row_strides[2];
      return column_ + offset + row * side.row_strides[3];
    }
    // The run's elements below this number exist.
    CKT_DEVICE int count(int turn) const {
      return row_ + turn * rows_per_turn_ < params_.rows ? count_ : 0;
    }
    CKT_DEVICE uint32_t in_lds(int turn) const {
      return (turn * Config::threads + slot_) * kVectorBytes;
    }

    const Params::Side& side;

   private:
    // Returns index % size, and leaves index / size in `index`.
    CKT_DEVICE static uint32_t peel(uint32_t& index, const FastDivisor& size) {
      const uint32_t all = index;
      index = size.quotient(all);
      return all - index * size.divisor;
    }

    const Params& params_;
    Bits* column_;
    uint32_t row_, rows_per_turn_, slot_;
    int count_;
  };

  CKT_DEVICE static void read_vectors(const Share& share, arch::Lds lds) {
    Words runs[kTurns] = {};
    CKT_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      const auto* run = reinterpret_cast<const Words*>(share.first(turn));
      if (share.count(turn) > 0) runs[turn] = arch::global_load(run);
    }
    CKT_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      arch::lds_store<kVectorBytes>(lds, share.in_lds(turn), runs[turn]);
    }
  }

  // Nothing is packed until sixteen loads are in flight, as each brings a warp a line at most.
  CKT_DEVICE static void read_elements(const Share& share, arch::Lds lds) {
    constexpr int kAtOnce = 16 / kRun, kPerWord = kRun / 4;
    CKT_KEEP_ROLLED
    for (int turn = 0; turn < kTurns; turn += kAtOnce) {
      const Bits* elements[kAtOnce];
      CKT_UNROLL
      for (int r = 0; r < kAtOnce; ++r) elements[r] = share.first(turn + r);
      uint32_t values[kAtOnce][4][kPerWord];
      CKT_UNROLL
      for (int r = 0; r < kAtOnce; ++r) {
        CKT_UNROLL
        for (int i = 0; i < kRun; ++i, elements[r] += share.side.channel_stride) {
          values[r][i / kPerWord][i % kPerWord] =
              i < share.count(turn + r) ? arch::global_load(elements[r]) : 0;
        }
      }
      CKT_UNROLL
      for (int r = 0; r < kAtOnce; ++r) {
        Array<uint32_t, 4> words;
        CKT_UNROLL
        for (int i = 0; i < 4; ++i) {
          words[i] = values[r][i][0];
          if constexpr (kPerWord == 2)
            words[i] = arch::pair_halves(words[i], values[r][i][1], false);
        }
        arch::lds_store<kVectorBytes>(lds, share.in_lds(turn + r), bit_cast<Words>(words));
      }
    }
  }

  CKT_DEVICE static void write(const Share& share, arch::Lds lds) {
    CKT_KEEP_ROLLED
    for (int turn = 0; turn < kTurns; ++turn) {
      const Words words = arch::lds_load<kVectorBytes>(lds, share.in_lds(turn));
      Bits* element = share.first(turn);
      const int count = share.count(turn);
      if (share.side.has_vectors) {
        if (count > 0) arch::global_store(reinterpret_cast<Words*>(element), words);
        continue;
      }
      const auto run = bit_cast<Array<Bits, kRun>>(words);
      CKT_UNROLL
      for (int i = 0; i < kRun; ++i, element += share.side.channel_stride) {
        if (i < count) arch::global_store(element, run[i]);
      }
    }
  }
};

}  // namespace ckt::wave
