// A consumer warp stores its 16 rows of the tile through a staging area of its own, 64 columns at a
// time, so it waits for no other warp.
#pragma once
#include "ckt/hopper/operand.hpp"
#include "ckt/hopper/scattered_rows.hpp"
#include "ckt/hopper/terms.hpp"
#include "ckt/map/swizzle.hpp"
#include "ckt/math/epilogue.hpp"

namespace ckt::hopper {

// kIsLean: there are registers only to scale the sums and send them, or for the general way.
template <class Sum, int kColumns, bool kIsLean>
struct WarpEpilogue {
  static constexpr int kRows = map::kTmaStoreRows;
  static constexpr int kPatchColumns = smaller(kColumns, map::kTmaStoreColumns);
  // A narrower tile would send its neighbours' columns too, so its lanes store it.
  static constexpr bool kFillsBox = kPatchColumns == map::kTmaStoreColumns;
  static constexpr int kPatches = ceil_div(kColumns, kPatchColumns);
  static constexpr int kPatchValues = kRows * kPatchColumns / arch::kWaveSize;
  // One patch of sums, or two of a 16-bit result.
  static constexpr int kStagingBytes = kRows * map::kTmaStoreColumns * sizeof(Sum);
  static constexpr int kLineBytes = 128;

  using Sums = Sum[kColumns / 2];
  template <class T>
  using Patch = Array<T, kPatchValues>;

  arch::Lds lds;
  uint32_t staging;
  uint32_t tensor_scales;  // Where TmaGemmPlan's two values lie.
  int lane;
  uint32_t half = 0;  // Which half of the staging area the next 16-bit patch takes.

  // Before the tile's products, so that the epilogue finds its terms in a cache.
  CKT_DEVICE void prefetch_terms(const map::WorkItem& item, int row) const {
    const map::Problem& problem = *item.problem;
    if (item.is_partial() || row + lane / 2 >= item.row_end) return;
    CKT_KEEP_ROLLED
    for (int t = 0; t < problem.terms.count; ++t) {
      const MatrixRef& matrix = problem.terms.list[t].matrix;
      const int bytes = size_of(matrix.dtype);
      const char* start =
          static_cast<const char*>(matrix.data) +
          (map::offset_of(matrix, item.batch) + (row + lane / 2) * matrix.row_stride +
           item.column * matrix.column_stride) *
              bytes;
      const int end =
          matrix.column_stride == 1 ? smaller<int>(kColumns, problem.n - item.column) * bytes : 1;
      const bool is_small = matrix.row_stride == 0 || matrix.column_stride == 0;
      CKT_KEEP_ROLLED
      for (int byte = lane % 2 * kLineBytes; byte < end; byte += 2 * kLineBytes) {
        is_small ? arch::prefetch_to_l1(start + byte) : arch::prefetch_to_l2(start + byte);
      }
    }
  }

  // `row` is the warp's first. The sums are lost.
  CKT_DEVICE void store(const map::GemmPlan& plan, const map::WorkItem& item, const TensorMap& out,
                        Sums& sums, int row) {
    if (row >= item.row_end) return;
    if (CKT_RARELY(item.is_partial())) return leave_partials(plan, item, sums, row + lane / 4);
    if (CKT_RARELY(item.problem->store == map::TileStore::general)) {
      drain();
      CKT_KEEP_ROLLED
      for (int p = 0; p < kPatches; ++p) finish_in_lds(plan, item, pick(sums, p), row, p);
    } else {
      finish_in_registers(plan, item, out, sums, row);
    }
  }

  CKT_DEVICE bool can_store_plainly(const map::TmaGemmPlan& params) const {
    return params.stores_plainly && suits_fp32(scaled(params.plan.problem.alpha));
  }

  // No product runs meanwhile, so the commonest case reads nothing through a pointer, and has
  // nothing to decide.
  CKT_DEVICE void store_plainly(const map::TmaGemmPlan& params, const map::WorkItem& item,
                                const Sums& sums, int row) {
    const map::Problem& problem = params.plan.problem;
    const auto factor = static_cast<float>(scaled(problem.alpha));
    if constexpr (!kFillsBox) return store_pairs(problem, item, sums, factor, row + lane / 4);
    const arch::BatchCoordinates batch = coordinates_in(problem.out, item.batch);
    const int column = static_cast<int>(item.column);
    const auto send_each = [&](bool is_half) {
      CKT_UNROLL
      for (int p = 0; p < kPatches; ++p) {
        const Patch<Sum> unscaled = patch_of(sums, p);
        Patch<float> patch;
        CKT_UNROLL
        for (int e = 0; e < kPatchValues; ++e) patch[e] = static_cast<float>(unscaled[e]) * factor;
        send(params.maps.out, stage(patch, is_half), row, column + start_of(p), batch);
      }
    };
    problem.out.dtype == DType::fp16 ? send_each(true) : send_each(false);
  }

  // For a 16-bit result in whole vectors, whose rows lie apart. Lane l knows which of them the
  // warp's row l % 16 is, or has -1 for none.
  CKT_DEVICE void scatter(const map::WorkItem& item, const Sums& sums, int64_t result_row) {
    const ScatteredRows rows(item, result_row, lane);
    const bool is_half = item.problem->out.dtype == DType::fp16;
    CKT_UNROLL
    for (int p = 0; p < kPatches; ++p) {
      const uint32_t box = stage(patch_of(sums, p), is_half);
      arch::warp_barrier();
      rows.store(start_of(p), [&](int row, int byte) {
        return arch::lds_load<16>(lds, box + offset_in_box(row, byte));
      });
    }
  }

  CKT_DEVICE void scatter_zeros(const map::WorkItem& item, int64_t result_row) const {
    const ScatteredRows rows(item, result_row, lane);
    CKT_UNROLL
    for (int p = 0; p < kPatches; ++p) {
      rows.store(start_of(p), [](int, int) { return arch::Words<16>{}; });
    }
  }

  // Shared memory must outlive the stores that read it.
  CKT_DEVICE void drain() const {
    if (lane == 0) arch::wait_for_tma_stores<0>();
  }

 private:
  CKT_DEVICE double scaled(double alpha) const {
    const auto pair = bit_cast<Array<float, 2>>(arch::lds_load<8>(lds, tensor_scales));
    return alpha * pair[0] * pair[1];
  }

  // A ragged last patch overlaps the one before, so that every patch is whole.
  CKT_DEVICE static int start_of(int index) {
    return smaller(index * kPatchColumns, kColumns - kPatchColumns);
  }

  CKT_DEVICE static Patch<Sum> patch_of(const Sums& sums, int index) {
    Patch<Sum> patch;
    CKT_UNROLL
    for (int e = 0; e < kPatchValues; ++e) patch[e] = sums[start_of(index) / 2 + e];
    return patch;
  }

  // patch_of, for an index that is known only at run time.
  CKT_DEVICE static Patch<Sum> pick(const Sums& sums, int index) {
    Patch<Sum> patch = patch_of(sums, 0);
    CKT_UNROLL
    for (int p = 1; p < kPatches; ++p) {
      if (p != index) continue;
      patch = patch_of(sums, p);
      arch::keep_branch();
    }
    return patch;
  }

  // Straight from registers: each four lanes fill a sector.
  CKT_DEVICE void leave_partials(const map::GemmPlan& plan, const map::WorkItem& item,
                                 const Sums& sums, int row) const {
    Sum* first = math::place_in_slot<Sum>(plan, item, item.slot, row, item.column + lane % 4 * 2);
    const auto for_each_pair = [&](auto action) {
      CKT_UNROLL
      for (int i = 0; i < 2; ++i) {
        if (row + 8 * i >= item.row_end) return;
        CKT_UNROLL
        for (int j = 0; j < kColumns / 8; ++j) {
          action(first + 8 * i * kColumns + 8 * j,
                 Array<Sum, 2>{sums[4 * j + 2 * i], sums[4 * j + 2 * i + 1]});
        }
      }
    };
    if (plan.partials.reduction == Reduction::atomic) {
      for_each_pair([](Sum* place, Array<Sum, 2> pair) { arch::atomic_add_pair(place, pair); });
    } else {
      for_each_pair([](Sum* place, Array<Sum, 2> pair) { arch::store_pair(place, pair); });
    }
  }

  // The same way, into 16-bit rows of whole vectors.
  CKT_DEVICE void store_pairs(const map::Problem& problem, const map::WorkItem& item,
                              const Sums& sums, float factor, int row) const {
    const MatrixRef& out = problem.out;
    const int64_t column = item.column + lane % 4 * 2;
    auto* first = static_cast<uint16_t*>(out.data) + map::offset_of(out, item.batch) + column;
    CKT_UNROLL
    for (int e = 0; e < kColumns / 2; e += 2) {
      const int r = row + e / 2 % 2 * 8, c = e / 4 * 8;
      if (r >= item.row_end || column + c >= problem.n) continue;
      const float left = static_cast<float>(sums[e]) * factor;
      const float right = static_cast<float>(sums[e + 1]) * factor;
      arch::global_store(reinterpret_cast<uint32_t*>(first + r * out.row_stride + c),
                         out.dtype == DType::fp16 ? arch::round_pair<Half>(left, right)
                                                  : arch::round_pair<BFloat16>(left, right));
    }
  }

  CKT_DEVICE void finish_in_registers(const map::GemmPlan& plan, const map::WorkItem& item,
                                      const TensorMap& out, Sums& values, int row) {
    const map::Problem& problem = *item.problem;
    const bool is_half = problem.out.dtype == DType::fp16;
    // The copy engine stops at the matrix's edge, but not at a group's.
    const bool by_tma = kFillsBox && problem.store == map::TileStore::tma &&
                        (row + kRows <= item.row_end || item.row_end == problem.m);
    const bool activates = problem.activation != Activation::none;
    const arch::BatchCoordinates batch = coordinates_in(plan.problem.out, item.batch);
    const int column = static_cast<int>(item.column);
    if (by_tma && plan.groups.list && lane == 0) arch::acquire(out);
    const LaneTerms<Sum, kColumns> terms{item, row + lane / 4, lane};
    const int scales = terms.scale(values, scaled(problem.alpha));
    if constexpr (!kIsLean) {
      if (CKT_RARELY(scales < problem.terms.count)) terms.apply(values, scales);
    }

    if (kIsLean || !CKT_RARELY(!by_tma || activates)) {
      CKT_UNROLL
      for (int p = 0; p < kPatches; ++p) {
        send(out, stage(bit_cast<Patch<float>>(patch_of(values, p)), is_half), row,
             column + start_of(p), batch);
      }
      return;
    }
    if (!by_tma) drain();
    // Rolled, to keep one copy of the activations.
    CKT_KEEP_ROLLED
    for (int p = 0; p < kPatches; ++p) {
      auto patch = bit_cast<Patch<float>>(pick(values, p));
      math::activate(problem, patch, kPatchValues);
      const uint32_t box = stage(patch, is_half);
      if (by_tma) {
        send(out, box, row, column + start_of(p), batch);
      } else {
        copy_rows(item, box, row, column + start_of(p));
      }
    }
  }

  // With the tensor map's swizzle.
  CKT_DEVICE static uint32_t offset_in_box(uint32_t row, uint32_t byte) {
    return row * map::kTmaRowBytes + (byte ^ row % 8 * kVectorBytes);
  }

  // Rounds a patch into the staging area, and gives its offset.
  CKT_DEVICE uint32_t stage(const Patch<float>& patch, bool is_half) {
    Array<arch::Words<16>, kPatchColumns / 16> pairs;
    const auto round_to = [&]<class T>(T) {
      CKT_UNROLL
      for (int i = 0; i < kPatchValues / 2; ++i) {
        pairs[i / 4][i % 4] = arch::round_pair<T>(patch[2 * i], patch[2 * i + 1]);
      }
    };
    is_half ? round_to(Half{}) : round_to(BFloat16{});
    const uint32_t box = staging + half * (kStagingBytes / 2);
    half ^= 1;
    if (lane == 0) arch::wait_for_tma_stores<1>();
    arch::warp_barrier();
    CKT_UNROLL
    for (int j = 0; j < kPatchColumns / 16; ++j) {
      const uint32_t offset = offset_in_box(lane % 16, (2 * j + lane / 16) * kVectorBytes);
      arch::store_matrix(arch::address_of(lds) + box + offset, pairs[j]);
    }
    return box;
  }

  // The copy engine stores it under the next tile's products.
  CKT_DEVICE void send(const TensorMap& out, uint32_t box, int row, int column,
                       arch::BatchCoordinates batch) const {
    arch::publish_to_copy_engine();
    arch::warp_barrier();
    if (lane == 0) arch::tma_store(out, column, row, batch, arch::address_of(lds) + box);
  }

  // The warp stores a row at a time, in words wherever the row starts.
  CKT_DEVICE void copy_rows(const map::WorkItem& item, uint32_t box, int row, int column) const {
    const MatrixRef& out = item.problem->out;
    const int64_t pitch = out.row_stride;
    const int columns = smaller<int>(kPatchColumns, item.problem->n - column);
    const int rows = static_cast<int>(item.row_end) - row;
    auto* line = static_cast<uint16_t*>(out.data) + map::offset_of(out, item.batch) + row * pitch +
                 column + 2 * lane;
    arch::warp_barrier();
    uint32_t words[kRows];
    CKT_UNROLL
    for (int r = 0; r < kRows; ++r) {
      words[r] = arch::lds_load<4>(lds, box + offset_in_box(r, 4 * lane))[0];
    }
    CKT_UNROLL
    for (int r = 0; r < kRows; ++r, line += pitch) {
      if (r >= rows) return;
      // In a row that starts between words, a lane's word is its second value and the next lane's
      // first.
      const int skew = reinterpret_cast<uintptr_t>(line) / 2 % 2;
      const uint32_t word = arch::shifted_across_lanes(words[r], 16 * skew);
      const int left = columns - 2 * lane - skew;
      if (left >= 2) arch::global_store(reinterpret_cast<uint32_t*>(line + skew), word);
      if (left == 1) arch::global_store(line + skew, static_cast<uint16_t>(word));
      if (skew && lane == 0 && columns > 0)
        arch::global_store(line, static_cast<uint16_t>(words[r]));
    }
  }

  CKT_DEVICE void finish_in_lds(const map::GemmPlan& plan, const map::WorkItem& item,
                                const Patch<Sum>& patch, int row, int index) const {
    using Rows = map::SwizzledRows<kPatchColumns * sizeof(Sum), kRows>;
    arch::warp_barrier();
    CKT_UNROLL
    for (int e = 0; e < kPatchValues; e += 2) {
      const uint32_t offset =
          Rows::offset(lane / 4 + e / 2 % 2 * 8, (e / 4 * 8 + lane % 4 * 2) * sizeof(Sum));
      arch::lds_store<8>(lds, staging + offset,
                         {bit_cast<uint32_t>(patch[e]), bit_cast<uint32_t>(patch[e + 1])});
    }
    arch::warp_barrier();
    // The columns that overlap are done, and must not be done again: `out` may be `c`.
    math::finish_patch<Sum, kRows, kPatchColumns, Rows>(
        plan, item, row, item.column + start_of(index), lds, staging, lane,
        index * kPatchColumns - start_of(index));
  }
};

}  // namespace ckt::hopper
