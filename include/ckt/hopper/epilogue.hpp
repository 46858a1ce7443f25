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
  static constexpr int kPatchColumns = map::kTmaStoreColumns;
  static constexpr int kPatches = ceil_div(kColumns, kPatchColumns);
  static constexpr int kPatchValues = kRows * kPatchColumns / arch::kWaveSize;
  // One patch of fp32, or two of T.
  static constexpr int kStagingBytes = kRows * kPatchColumns * sizeof(float);
  static constexpr int kLineBytes = 128;
  using Sums = float[kColumns / 2];
  using Patch = Array<float, kPatchValues>;

  arch::Lds lds;
  uint32_t staging;
  int lane;
  uint32_t half = 0;  // Which half of the staging area the next TMA store reads.

  // Before the tile's products, so that the epilogue finds `bias` and `c` in a cache.
  CKT_DEVICE void prefetch(const GemmParams& problem, int row, int column) const {
    const auto for_each_line = [&](const MatrixRef& matrix, int first_row, int line, int step,
                                   auto action) {
      if (!matrix.data || !matrix.rows_are_aligned || first_row >= problem.m) return;
      const int bytes = size_of(matrix.dtype);
      const int end = smaller<int>(kColumns, problem.n - column) * bytes;
      const char* start =
          static_cast<const char*>(matrix.data) + (first_row * matrix.row_stride + column) * bytes;
      CKT_KEEP_ROLLED
      for (; line * kLineBytes < end; line += step) action(start + line * kLineBytes);
    };
    for_each_line(problem.epilogue.bias, row, lane, arch::kWaveSize,
                  [](auto* line) { arch::prefetch_to_l1(line); });
    for_each_line(problem.epilogue.c, row + lane / 2, lane % 2, 2,
                  [](auto* line) { arch::prefetch_to_l2(line); });
  }

  CKT_DEVICE void store(const map::TmaGemmPlan& params, const Sums& sums, int row, int column) {
    const GemmParams& problem = params.plan.problem;
    if constexpr (sizeof(T) == 2) {
      if (params.stores_by_tma) return store_by_tma(params.out, problem, sums, row, column);
    }
    CKT_KEEP_ROLLED
    for (int p = 0; p < kPatches; ++p) {
      finish_in_lds(problem, pick(sums, p), row, column + start_of(p),
                    p * kPatchColumns - start_of(p));
    }
  }

  // Shared memory must outlive the stores that read it.
  CKT_DEVICE void drain() const {
    if (lane == 0) arch::wait_for_tma_stores<0>();
  }

 private:
  // A ragged last patch overlaps the one before, so that every patch is whole.
  CKT_DEVICE static int start_of(int index) {
    return smaller(index * kPatchColumns, kColumns - kPatchColumns);
  }

  CKT_DEVICE static Patch patch_of(const Sums& sums, int index) {
    Patch patch;
    CKT_UNROLL
    for (int e = 0; e < kPatchValues; ++e) patch[e] = sums[start_of(index) / 2 + e];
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

  // No product runs meanwhile, so a linear layer's epilogues get loops with nothing to spare.
  CKT_DEVICE void store_by_tma(const TensorMap& out, const GemmParams& problem, const Sums& sums,
                               int row, int column) {
    const Epilogue& epilogue = problem.epilogue;
    const MatrixRef& bias = epilogue.bias;
    const bool bias_is_row = bias.data && bias.dtype == kDTypeOf<T> && bias.row_stride == 0 &&
                             column + kColumns <= problem.n;
    const auto scale_and_add_row = [&](int start, const Patch& patch) {
      return plus_row(scaled(patch, epilogue.alpha),
                      static_cast<const T*>(bias.data) + column + start);
    };
    const auto send_each = [&](auto finish) {
      CKT_UNROLL
      for (int p = 0; p < kPatches; ++p) {
        send(out, finish(start_of(p), patch_of(sums, p)), row, column + start_of(p));
      }
    };
    if (!epilogue.c.data && epilogue.activation == Activation::none) {
      if (bias_is_row) return send_each(scale_and_add_row);
      if (!bias.data)
        return send_each([&](int, const Patch& p) { return scaled(p, epilogue.alpha); });
    }

    // Rolled, to keep one copy of the activations.
    CKT_KEEP_ROLLED
    for (int p = 0; p < kPatches; ++p) {
      const int first = column + start_of(p);
      Patch patch = pick(sums, p);
      if (bias_is_row) {
        patch = scale_and_add_row(start_of(p), patch);
      } else {
        patch = scaled(patch, epilogue.alpha);
        if (bias.data) add(patch, 1.0f, bias, problem, row, first);
      }
      if (epilogue.c.data) add(patch, epilogue.beta, epilogue.c, problem, row, first);
      math::activate(epilogue, patch, kPatchValues);
      send(out, patch, row, first);
    }
  }

  CKT_DEVICE Patch plus_row(Patch patch, const T* row) const {
    CKT_UNROLL
    for (int e = 0; e < kPatchValues; e += 4) {
      const auto pair = math::load_run<T, 2>(row + lane % 4 * 2 + 2 * e, 1, 2, true);
      CKT_UNROLL
      for (int i = 0; i < 4; ++i) patch[e + i] += pair[i % 2];
    }
    return patch;
  }

  // Adds factor * matrix, read in the sums' own layout with all its loads in flight at once.
  CKT_DEVICE void add(Patch& patch, float factor, const MatrixRef& matrix,
                      const GemmParams& problem, int row, int column) const {
    const auto add_as = [&]<class Element>(const Element* data) {
      // What lies past the edges is dropped, so any pair will do for it. N is even.
      const int last_row = static_cast<int>(problem.m) - 1;
      const int last_pair = static_cast<int>(problem.n) - 2;
      const Element* rows[2] = {data + smaller(row + lane / 4, last_row) * matrix.row_stride,
                                data + smaller(row + lane / 4 + 8, last_row) * matrix.row_stride};
      CKT_UNROLL
      for (int e = 0; e < kPatchValues; e += 2) {
        const uint32_t first = smaller(column + e / 4 * 8 + lane % 4 * 2, last_pair);
        const auto pair = math::load_run<Element, 2>(rows[e / 2 % 2] + first, 1, 2, true);
        patch[e] += factor * pair[0];
        patch[e + 1] += factor * pair[1];
      }
    };
    if (matrix.dtype == DType::fp32) {
      add_as(static_cast<const float*>(matrix.data));
    } else {
      add_as(static_cast<const T*>(matrix.data));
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

  // The first `overlap` columns are done, and must not be done again: `out` may be `c`.
  CKT_DEVICE void finish_in_lds(const GemmParams& problem, const Patch& patch, int row, int column,
                                int overlap) const {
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
    math::finish_patch<kRows, kPatchColumns, Rows>(problem, row, column, lds, staging, lane,
                                                   overlap);
  }
};

}  // namespace ckt::hopper
