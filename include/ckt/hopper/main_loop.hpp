// A consumer warpgroup's products for one item.
#pragma once
#include "ckt/hopper/block_scales.hpp"
#include "ckt/hopper/operand.hpp"
#include "ckt/hopper/stage_ring.hpp"

namespace ckt::hopper {

template <class Config>
class MainLoop {
  using T = typename Config::Element;
  using TB = typename Config::ElementB;
  // wgmma sums 8-bit floats in fewer bits than fp32 has, so each step's are added up outside it.
  static constexpr bool kSumsEachStep = Config::block_scales || is_byte_float(kDTypeOf<T>);
  // The columns that are multiplied at once. A step's products need registers of their own.
  static constexpr int kPartColumns = Config::part_n;
  static constexpr int kParts = Config::tile_n / kPartColumns;
  static_assert(kSumsEachStep || kParts == 1);
  // Where a tile is wider than a wgmma, these follow the first part. They start on a panel.
  static constexpr int kFurtherColumns = Config::tile_n % kPartColumns;
  // A lone warpgroup has no other to multiply while it adds, but registers for a second step.
  // With block scales, ptxas may then serialise wgmma.
  static constexpr bool kAddsUnderNextStep =
      kSumsEachStep && !Config::block_scales && Config::tile_m == 64 && Config::tile_n <= 128;

 public:
  using A = TmaOperand<T, Config::tile_m, Config::transposed_a, 1>;
  using B = TmaOperand<TB, Config::tile_n, Config::transposed_b, Config::cluster_m>;
  using Ring = StageRing<Config::stages, Config::cluster_m>;
  using Sum = Conditional<Config::block_scales, float, SumOf<T>>;
  using Sums = Sum[Config::tile_n / 2];
  static constexpr int kStageBytes = A::kBytes + B::kBytes;

  CKT_DEVICE MainLoop(Ring ring, uint32_t stages, int warp, int lane)
      : ring_(ring),
        first_a_(A::descriptor(stages, warp / 4 * 64)),
        first_b_(B::descriptor(stages + A::kBytes, 0)),
        lane_(lane) {}

  CKT_DEVICE void wait_for_stage() const { ring_.wait_until_full(); }

  CKT_DEVICE void skip_stage() {
    ring_.release(ring_.stage(), lane_);
    ring_.advance();
  }

  // `row` is the warp's first. With no depth, the planner provides one
  // step of zeros.
  CKT_DEVICE void multiply(Sums& sums, const map::WorkItem& item, int row) {
    const int k_begin = arch::uniform(static_cast<int>(item.k_begin));
    const int k_end = arch::uniform(static_cast<int>(item.k_end));
    if constexpr (kAddsUnderNextStep) {
      sum_under_next_step(sums, k_begin, k_end);
    } else if constexpr (kSumsEachStep) {
      using Scales = Conditional<Config::block_scales, BlockScales<kParts, kPartColumns>, NoScales>;
      sum_each_step(sums, Scales(item, row + lane_ / 4), k_begin, k_end);
    } else {
      sum_in_matrix_unit(sums, k_begin, k_end);
    }
  }

 private:
  // Gives what moves a descriptor from the first stage to this one.
  CKT_DEVICE uint32_t await_stage() const {
    const uint32_t shift = arch::uniform(ring_.stage()) * (kStageBytes / 16);
    ring_.wait_until_full();
    return shift;
  }

  template <class Products>
  CKT_DEVICE void start(Products& products, uint32_t shift, int part, bool accumulates) const {
    const uint32_t b = first_b_ + shift + part * (kPartColumns * map::kTmaRowBytes / 16);
    arch::wgmma_begin();
    CKT_UNROLL
    for (int s = 0; s < A::kSlices; ++s) {
      arch::wgmma<T, TB, kPartColumns, Config::transposed_a, Config::transposed_b>(
          products, A::slice(first_a_ + shift, s), B::slice(b, s), s > 0 || accumulates);
    }
    arch::wgmma_commit();
  }

  CKT_DEVICE void start_wide(Sums& sums, uint32_t shift, bool accumulates) const {
    const auto start_part = [&]<int kColumns>(int first, int s) {
      arch::wgmma<T, TB, kColumns, Config::transposed_a, Config::transposed_b>(
          reinterpret_cast<Sum(&)[kColumns / 2]>(sums[first / 2]), A::slice(first_a_ + shift, s),
          B::slice(first_b_ + shift + first * map::kTmaRowBytes / 16, s), s > 0 || accumulates);
    };
    arch::wgmma_begin();
    CKT_UNROLL
    for (int s = 0; s < A::kSlices; ++s) {
      start_part.template operator()<kPartColumns>(0, s);
      start_part.template operator()<kFurtherColumns>(kPartColumns, s);
    }
    arch::wgmma_commit();
  }

  CKT_DEVICE void sum_in_matrix_unit(Sums& sums, int k_begin, int k_end) {
    int previous = 0;
    int k = k_begin;
    CKT_KEEP_ROLLED
    do {
      if constexpr (kFurtherColumns == 0) {
        start(sums, await_stage(), 0, k > k_begin);
      } else {
        start_wide(sums, await_stage(), k > k_begin);
      }
      // This step stays in flight, so the matrix unit never idles; the one before is done.
      arch::wgmma_wait<1>();
      if (k > k_begin) ring_.release(previous, lane_);
      previous = ring_.stage();
      ring_.advance();
    } while ((k += A::kDepth) < k_end);
    arch::wgmma_wait<0>();
    arch::pin(sums);
    ring_.release(previous, lane_);
  }

  // While one warpgroup adds, the other's products keep the matrix unit busy.
  template <class Scales>
  CKT_DEVICE void sum_each_step(Sums& sums, const Scales& scales, int k, int k_end) {
    constexpr int kValues = kPartColumns / 2;
    SumOf<T> products[kValues] = {};
    CKT_UNROLL
    for (Sum& sum : sums) sum = 0;
    auto coming = scales.load(k);
    CKT_KEEP_ROLLED
    do {
      const auto factors = coming;
      const uint32_t shift = await_stage();
      CKT_UNROLL
      for (int part = 0; part < kParts; ++part) {
        start(products, shift, part, false);
        if (part == 0 && k + A::kDepth < k_end) coming = scales.load(k + A::kDepth);
        arch::wgmma_wait<0>();
        arch::pin(products);
        if (part == kParts - 1) ring_.release(ring_.stage(), lane_);
        CKT_UNROLL
        for (int e = 0; e < kValues; ++e) {
          sums[part * kValues + e] += factors.of(e / 2 % 2, part) * static_cast<float>(products[e]);
        }
      }
      ring_.advance();
    } while ((k += A::kDepth) < k_end);
  }

  CKT_DEVICE void sum_under_next_step(Sums& sums, int k, int k_end) {
    Sums even = {}, odd = {};
    CKT_UNROLL
    for (Sum& sum : sums) sum = 0;
    // `running` is in flight. Gives whether `next` now is.
    const auto step = [&](Sums& running, Sums& next) {
      const int stage = ring_.stage();
      const auto add = [&] {
        arch::pin(running);
        ring_.release(stage, lane_);
        CKT_UNROLL
        for (int e = 0; e < Config::tile_n / 2; ++e) sums[e] += running[e];
      };
      ring_.advance();
      if ((k += A::kDepth) >= k_end) {
        arch::wgmma_wait<0>();
        add();
        return false;
      }
      start(next, await_stage(), 0, false);
      arch::wgmma_wait<1>();
      add();
      return true;
    };
    start(even, await_stage(), 0, false);
    CKT_KEEP_ROLLED
    while (step(even, odd) && step(odd, even)) {
    }
  }

  Ring ring_;
  uint32_t first_a_;
  uint32_t first_b_;
  int lane_;
};

}  // namespace ckt::hopper
