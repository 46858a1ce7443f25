// A consumer warp stores its 16 rows of the tile through a staging area of its own, 64 columns at a
// time, so it waits for no other warp.
#pragma once

#include "ckt/map/gemm_plan.hpp"
#include "ckt/map/swizzle.hpp"
#include "ckt/math/epilogue.hpp"

namespace ckt::hopper {

template <class T, int kColumns>
struct WarpEpilogue {
  static constexpr int kRows = map::kTmaStoreRows;
  static constexpr int kPatchColumns = 64;
  static constexpr int kPatches = kColumns / kPatchColumns;
  static constexpr int kPatchValues = kRows * kPatchColumns / arch::kWaveSize;
  // One patch of fp32, or two of T.
  static constexpr int kStagingBytes = kRows * kPatchColumns * sizeof(float);
  using Sums = float[kColumns / 2];
  using Patch = Array<float, kPatchValues>;

  arch::Lds lds;
  uint32_t staging;
  int lane;
  uint32_t half = 0;  // Which half of the staging area the next TMA store reads.

  CKT_DEVICE void store(const map::TmaGemmPlan& params, const Sums& sums, int row, int column) {
    const GemmParams& problem = params.plan.problem;
    const Epilogue& epilogue = problem.epilogue;
    if constexpr (sizeof(T) == 2) {
      if (params.stores_by_tma && !epilogue.bias.data && epilogue.activation == Activation::none) {
        CKT_UNROLL
        for (int p = 0; p < kPatches; ++p) {
          send(params.out, scaled(patch_of(sums, p), epilogue.alpha), row, column + p * kPatchColumns);
        }
        return;
      }
    }
    // Rolled, to keep one copy of the activations.
    CKT_KEEP_ROLLED
    for (int p = 0; p < kPatches; ++p, column += kPatchColumns) {
      Patch patch = pick(sums, p);
      if constexpr (sizeof(T) == 2) {
        if (params.stores_by_tma) {
          patch = scaled(patch, epilogue.alpha);
          if (epilogue.bias.data) add_bias(patch, problem, column);
          math::activate(epilogue, patch, kPatchValues);
          send(params.out, patch, row, column);
          continue;
        }
      }
      finish_in_lds(problem, patch, row, column);
    }
  }

  // Shared memory must outlive the stores that read it.
  CKT_DEVICE void drain() const {
    if (lane == 0) arch::wait_for_tma_stores<0>();
  }

 private:
  CKT_DEVICE static Patch patch_of(const Sums& sums, int index) {
    Patch patch;
    CKT_UNROLL
    for (int e = 0; e < kPatchValues; ++e) patch[e] = sums[index * kPatchValues + e];
    return patch;
  }

  // patch_of, for an index that is known only at run time.
  CKT_DEVICE static Patch pick(const Sums& sums, int index) {
    Patch patch = patch_of(sums, 0);
    CKT_UNROLL
    for (int p = 1; p < kPatches; ++p) {
      if (p != index) continue;
      patch = patch_of(sums, p);
      arch::keep_branch();
    }
    return patch;
  }

  CKT_DEVICE static Patch scaled(Patch patch, float factor) {
    CKT_UNROLL
    for (int e = 0; e < kPatchValues; ++e) patch[e] *= factor;
    return patch;
  }

  CKT_DEVICE void add_bias(Patch& patch, const GemmParams& problem, int column) const {
    const T* bias = static_cast<const T*>(problem.epilogue.bias.data);
    CKT_UNROLL
    for (int e = 0; e < kPatchValues; e += 4) {
      // N is even. Columns past it are dropped, so any pair will do for them.
      const int first = smaller<int>(column + 2 * e + lane % 4 * 2, problem.n - 2);
      const auto pair = math::load_run<T, 2>(bias + first, 1, 2, true);
      CKT_UNROLL
      for (int i = 0; i < 4; ++i) patch[e + i] += pair[i % 2];
    }
  }

  // Rounds a patch and hands it to the copy engine, which stores it under the next tile's products.
  CKT_DEVICE void send(const TensorMap& out, const Patch& patch, int row, int column) {
    const uint32_t box = arch::address_of(lds) + staging + half * (kStagingBytes / 2);
    half ^= 1;
    if (lane == 0) arch::wait_for_tma_stores<1>();
    arch::warp_barrier();
    CKT_UNROLL
    for (int j = 0; j < kPatchColumns / 16; ++j) {
      arch::Words<16> pairs;
      CKT_UNROLL
      for (int i = 0; i < 4; ++i) {
        pairs[i] = arch::round_pair<T>(patch[8 * j + 2 * i], patch[8 * j + 2 * i + 1]);
      }
      const int chunk = (2 * j + lane / 16) ^ (lane % 8);  // The tensor map's swizzle.
      arch::store_matrix(box + lane % 16 * map::kTmaRowBytes + chunk * kVectorBytes, pairs);
    }
    arch::publish_to_copy_engine();
    arch::warp_barrier();
    if (lane == 0) arch::tma_store(out, column, row, box);
  }

  CKT_DEVICE void finish_in_lds(const GemmParams& problem, const Patch& patch, int row,
                                int column) const {
    using Rows = map::SwizzledRows<kPatchColumns * sizeof(float), kRows>;
    arch::warp_barrier();
    CKT_UNROLL
    for (int e = 0; e < kPatchValues; e += 2) {
      const uint32_t offset =
          Rows::offset(lane / 4 + e / 2 % 2 * 8, (e / 4 * 8 + lane % 4 * 2) * sizeof(float));
      arch::lds_store<8>(lds, staging + offset,
                         {bit_cast<uint32_t>(patch[e]), bit_cast<uint32_t>(patch[e + 1])});
    }
    arch::warp_barrier();
    math::finish_patch<kRows, kPatchColumns, Rows>(problem, row, column, lds, staging, lane);
  }
};

}  // namespace ckt::hopper
