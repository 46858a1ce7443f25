// The loaders of one item as one, which is what a pipeline drives.
#pragma once

#include "ckt/wave/loaders.hpp"
#include "ckt/wave/scale_loader.hpp"

namespace ckt::wave {

template <class T>
CKT_DEVICE const T* origin_of(const MatrixRef& matrix, const map::WorkItem& item, int64_t offset) {
  return static_cast<const T*>(matrix.data) + map::offset_of(matrix, item.batch) + offset;
}

template <class Config, class T = typename Config::Element>
CKT_DEVICE OperandWindow<T> window_of_a(const map::WorkItem& item) {
  const MatrixRef& a = item.problem->a;
  const int64_t depth_stride = Config::contiguous_a == Contiguous::depth ? 1 : a.column_stride;
  return {.origin = origin_of<T>(a, item, item.row * a.row_stride + item.k_begin * depth_stride),
          .row_stride = a.row_stride,
          .depth_stride = depth_stride,
          .rows = static_cast<int>(smaller<int64_t>(item.row_end - item.row, Config::tile_m)),
          .is_shuffled = false};
}

// Loaders move bits, and B's elements are as wide as A's. A tile starts a group of shuffled lines,
// and a step starts a vector.
template <class Config, class T = typename Config::Element>
CKT_DEVICE OperandWindow<T> window_of_b(const map::WorkItem& item) {
  const map::Problem& problem = *item.problem;
  const MatrixRef& b = problem.b;
  constexpr bool kByColumns = Config::contiguous_b == Contiguous::depth;
  const bool is_shuffled =
      !Shape<Config>::kStagesB || (kByColumns && problem.packing_b == Packing::shuffled);
  const int64_t depth_stride = is_shuffled ? map::kShuffledLines : kByColumns ? 1 : b.row_stride;
  return {
      .origin = origin_of<T>(b, item, item.column * b.column_stride + item.k_begin * depth_stride),
      .row_stride = b.column_stride,
      .depth_stride = depth_stride,
      .rows = static_cast<int>(smaller<int64_t>(problem.n - item.column, Config::tile_n)),
      .is_shuffled = is_shuffled};
}

template <class Config>
class LoaderSet {
  using S = Shape<Config>;
  using LoaderA = Loader<S, Config::tile_m, Config::contiguous_a>;
  using LoaderB =
      Conditional<S::kStagesB, Loader<S, Config::tile_n, Config::contiguous_b>, RegisterLoader<S>>;
  using Scales = ScaleLoader<Config>;

 public:
  struct Staged {
    typename LoaderA::Staged a;
    typename LoaderB::Staged b;
    typename Scales::Staged scales;
  };
  static constexpr int kLoadsOfA = LoaderA::kLoads + Scales::kLoads;
  static constexpr int kLoads = kLoadsOfA + LoaderB::kLoads;
  static constexpr int kStores = LoaderA::kStores + LoaderB::kStores;

  CKT_DEVICE LoaderSet(const map::WorkItem& item, Steps steps, WaveTile<Config>& tile)
      : a_(window_of_a<Config>(item), steps, tile.lane),
        b_(window_of_b<Config>(item), steps, tile.lane),
        scales_(item, steps, tile) {}

  template <bool kFirst = false>
  CKT_DEVICE void fetch_a(Staged& staged) {
    a_.template fetch<kFirst>(staged.a);
    scales_.template fetch<kFirst>(staged.scales);
  }

  template <bool kFirst = false>
  CKT_DEVICE void fetch_b(Staged& staged) {
    b_.template fetch<kFirst>(staged.b);
  }

  template <bool kFirst = false>
  CKT_DEVICE void fetch(Staged& staged) {
    fetch_a<kFirst>(staged);
    fetch_b<kFirst>(staged);
  }

  CKT_DEVICE void commit(const Staged& staged, arch::Lds lds, uint32_t stage) const {
    a_.commit(staged.a, lds, stage);
    scales_.commit(staged.scales, stage);
    b_.commit(staged.b, lds, stage + S::kOffsetOfB);
  }

  template <bool kFirst = false>
  CKT_DEVICE void fetch_a_to_lds(arch::Lds lds, uint32_t base) {
    static_assert(!Config::block_scales);
    a_.template fetch_to_lds<kFirst>(lds, base);
  }

  // After A's of the same step.
  template <bool kFirst = false>
  CKT_DEVICE void fetch_b_to_lds(arch::Lds lds, uint32_t base) {
    b_.template fetch_to_lds<kFirst>(lds, base);
  }

  template <bool kFirst = false>
  CKT_DEVICE void fetch_to_lds(arch::Lds lds, uint32_t stage) {
    fetch_a_to_lds<kFirst>(lds, stage);
    fetch_b_to_lds<kFirst>(lds, stage + S::kOffsetOfB);
  }

  // Waits until only the latest kPending steps of loads to LDS are in flight.
  template <int kPending>
  CKT_DEVICE void wait_for_steps() const {
    arch::wait_for_async_loads<kPending * kLoads>();
  }

 private:
  LoaderA a_;
  LoaderB b_;
  Scales scales_;
};

}  // namespace ckt::wave
