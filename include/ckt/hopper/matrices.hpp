// A GEMM's own operands: which items a block has, and how its producer loads each.
#pragma once

#include "ckt/hopper/main_loop.hpp"

namespace ckt::hopper {

template <class Config>
struct Matrices {
  using Params = map::TmaGemmPlan;
  using Loop = MainLoop<Config>;
  using A = typename Loop::A;
  using B = typename Loop::B;
  using Ring = typename Loop::Ring;
  static constexpr int kCluster = Config::cluster_m;
  // Whether items may have no depth, and their rows may lie apart in the result.
  static constexpr bool kHasPhases = false;

  // The blocks of a cluster take tiles one above the other, and so share B.
  CKT_DEVICE static auto cursor(const Params& params, uint32_t worker) {
    return map::WorkCursor<Config::tile_m * kCluster, Config::tile_n>(params.plan, worker);
  }

  CKT_DEVICE static const map::TensorMaps& maps_of(const Params& params,
                                                   const map::WorkItem& item) {
    if (!params.plan.groups.list) return params.maps;
    return reinterpret_cast<const map::TensorMaps*>(item.problem)[-1];
  }
  static_assert(offsetof(map::ListedProblem, problem) == sizeof(map::TensorMaps));

  CKT_DEVICE static void prefetch_edges(const Params& params) {
    if (!CKT_RARELY(params.stops_at_edges)) return;
    const uint32_t m = params.plan.problem.m, n = params.plan.problem.n;
    if (!Config::transposed_a && m > Config::tile_m && m % Config::tile_m) {
      arch::prefetch(params.edge_of_a);
    }
    if (!Config::transposed_b && n % (Config::tile_n / kCluster)) arch::prefetch(params.edge_of_b);
  }

  CKT_DEVICE static void load(const Params& params, const map::WorkItem& item, Ring& ring,
                              uint32_t stages) {
    const map::GemmPlan& plan = params.plan;
    const map::TensorMaps& maps = maps_of(params, item);
    if (plan.groups.list) {
      arch::acquire(maps.a);
      arch::acquire(maps.b);
    }
    const int rank = arch::block_index() % kCluster;
    const int row = static_cast<int>(item.row) + rank * Config::tile_m;
    const arch::BatchCoordinates of_a = coordinates_in(plan.problem.a, item.batch);
    const arch::BatchCoordinates of_b = coordinates_in(plan.problem.b, item.batch);
    const int column = static_cast<int>(item.column);
    int rows = params.a_bytes_per_stage / map::kTmaRowBytes, columns = Config::tile_n;
    const TensorMap *map_of_a = &maps.a, *map_of_b = &maps.b;
    if (CKT_RARELY(params.stops_at_edges)) {
      rows = larger(smaller(rows, static_cast<int>(plan.problem.m) - row), 0);
      columns = smaller(columns, static_cast<int>(plan.problem.n) - column);
      // The first tile's box is as short as A.
      if (row > 0 && A::cuts_box(rows, rank)) map_of_a = &params.edge_of_a;
      if (B::cuts_box(columns, rank)) map_of_b = &params.edge_of_b;
    }
    const uint32_t bytes = A::bytes_of(rows) + B::bytes_of(columns);
    const int k_end = static_cast<int>(item.k_end);
    int k = static_cast<int>(item.k_begin);
    CKT_KEEP_ROLLED
    do {
      ring.wait_until_free();
      const arch::TransactionBarrier barrier = ring.expect(bytes);
      const uint32_t stage = stages + ring.stage() * Loop::kStageBytes;
      A::load(*map_of_a, row, k, of_a, rank, stage, barrier, arch::CachePolicy(params.reads_a_once),
              rows);
      B::load(*map_of_b, column, k, of_b, rank, stage + A::kBytes, barrier,
              arch::CachePolicy(params.reads_b_once), columns);
      ring.advance();
    } while ((k += A::kDepth) < k_end);
  }
};

}  // namespace ckt::hopper
