#include "ckt/host/tensor_maps.hpp"

#include <algorithm>

namespace ckt::tiled {
namespace {

TensorMap encode(Gpu& gpu, const Lines& lines, int box_lines, bool round_to_tf32) {
  TensorMap map;
  const auto bytes = [&](int64_t stride) -> uint64_t { return stride * lines.element_bytes; };
  gpu.encode_tensor_map(
      &map, {.data = lines.data,
             .element_bytes = lines.element_bytes,
             .round_to_tf32 = round_to_tf32,
             .inner_size = static_cast<uint64_t>(lines.length),
             .outer_size = static_cast<uint64_t>(lines.count),
             .outer_stride_bytes = bytes(lines.pitch),
             .inner_box = static_cast<uint32_t>(map::kTmaRowBytes / lines.element_bytes),
             .outer_box = static_cast<uint32_t>(box_lines),
             .batch_rank = kBatchRank,
             .batch_sizes = {static_cast<uint64_t>(lines.batch[1]),
                             static_cast<uint64_t>(lines.batch[0])},
             .batch_stride_bytes = {bytes(lines.batch_strides[1]), bytes(lines.batch_strides[0])}});
  return map;
}

map::TileStore tile_store_of(const Tiling& kernel, const map::Problem& problem, const Lines& out,
                             bool has_offsets) {
  bool suits_registers = out.element_bytes == 2 && out.step == 1;
  bool only_scales = problem.activation == Activation::none;
  for (const Term& term : std::span(problem.terms.list, problem.terms.count)) {
    const bool varies = term.matrix.column_stride != 0;
    suits_registers &= !varies || (term.matrix.rows_are_aligned && problem.n % 2 == 0);
    only_scales &= term.multiplies && !varies;
  }
  if (!suits_registers) return map::TileStore::general;
  const auto is_describable = [](int64_t stride) {
    return stride >= 0 && stride < int64_t{1} << 39;
  };
  const bool by_tma = out.are_aligned() && out.length % out.vector_length() == 0 &&
                      is_describable(out.pitch) && is_describable(out.batch_strides[0]) &&
                      is_describable(out.batch_strides[1]);
  if (map::is_lean(kernel.tile_m, kernel.tile_n) && (!by_tma || !only_scales || has_offsets)) {
    return map::TileStore::general;
  }
  return by_tma ? map::TileStore::tma : map::TileStore::rows;
}

// A marked line leaves L2 as soon as its place is wanted, and a block that comes later reads it
// from memory again. Blocks drift that far apart over a long sum.
bool keep_abreast(const map::Partition& partition) {
  constexpr uint32_t kMostSteps = 256;
  return (partition.whole_tiles ? partition.steps : partition.head_runs.begin(1)) <= kMostSteps;
}

}  // namespace

int lines_of_a_per_stage(const Tiling& kernel, int64_t m) {
  if (kernel.order_a == 'r') return static_cast<int>(smaller<int64_t>(kernel.tile_m, m));
  return kernel.tile_m;
}

TensorMap map_of_a(Gpu& gpu, const Tiling& kernel, const Lines& a, int lines_per_stage) {
  return encode(gpu, a, kernel.order_a == 'r' ? lines_per_stage : kernel.tile_k, kernel.tf32);
}

TensorMap map_of_b(Gpu& gpu, const Tiling& kernel, const Lines& b) {
  const int lines = kernel.order_b == 'c' ? kernel.tile_n : kernel.tile_k;
  return encode(gpu, b, lines / kernel.cluster_m, kernel.tf32);
}

void stop_at_edges(Gpu& gpu, const Tiling& kernel, const Lines& a, const Lines& b,
                   map::TmaGemmPlan& params) {
  const int m = params.plan.problem.m, n = params.plan.problem.n;
  const bool box_is_all_of_a = m <= kernel.tile_m && kernel.order_a == 'r' && kernel.cluster_m == 1;
  params.stops_at_edges = (m % params.plan.tile_m && !box_is_all_of_a) || n % params.plan.tile_n;
  const int rows = m % kernel.tile_m, columns = n % (kernel.tile_n / kernel.cluster_m);
  if (kernel.order_a == 'r' && rows && m > kernel.tile_m) {
    params.edge_of_a = encode(gpu, a, rows, kernel.tf32);
  }
  if (kernel.order_b == 'c' && columns) params.edge_of_b = encode(gpu, b, columns, kernel.tf32);
}

TensorMap choose_store(Gpu& gpu, const Tiling& kernel, map::Problem& problem, const Lines& out,
                       bool has_offsets) {
  problem.store = tile_store_of(kernel, problem, out, has_offsets);
  if (problem.store != map::TileStore::tma) return {};
  return encode(gpu, out, map::kTmaStoreRows, false);
}

void choose_cache_policies(const Tiling& kernel, map::TmaGemmPlan& params) {
  const map::GemmPlan& plan = params.plan;
  const map::Problem& problem = plan.problem;
  const uint32_t units = plan.partition.units();
  if (plan.groups.count) return;
  const auto is_short = [&](int64_t lines) {
    return is_short_stream(1.0 * lines * problem.k * size_of(kernel.dtype));
  };
  // Another matrix of a batch may read the same lines.
  const bool is_alone =
      plan.first_tile == 0 &&
      plan.partition.whole_tiles + plan.partition.shared_tiles == plan.tiles_per_matrix.divisor;
  if (!is_alone) return;
  const bool is_one_round = units <= plan.workers;
  // Two tiles of a row are nearly always in one round, but a large result would push A out.
  const bool is_narrow = problem.n <= 2 * plan.tile_n && problem.n <= problem.k;
  const bool are_abreast = keep_abreast(plan.partition);
  params.reads_a_once = (is_one_round || is_narrow) && (problem.n <= plan.tile_n || are_abreast) &&
                        is_short(problem.m);
  params.reads_b_once =
      (problem.m <= plan.tile_m || (is_one_round && are_abreast)) && is_short(problem.n);
}

void shorten_epilogue(map::TmaGemmPlan& params) {
  map::Problem& problem = params.plan.problem;
  if (params.plan.groups.list || problem.store == map::TileStore::general) return;
  Terms& terms = problem.terms;
  const auto is_one_number = [](const Term& term) {
    const MatrixRef& m = term.matrix;
    return term.multiplies && m.dtype == DType::fp32 &&
           (m.row_stride | m.column_stride | m.batch_strides[0] | m.batch_strides[1]) == 0;
  };
  for (const float*& scale : params.tensor_scales) {
    if (terms.count == 0 || !is_one_number(terms.list[0])) break;
    scale = static_cast<const float*>(terms.list[0].matrix.data);
    std::shift_left(terms.list, terms.list + terms.count--, 1);
  }
  params.stores_plainly = problem.store == map::TileStore::tma && params.plan.groups.count == 0 &&
                          terms.count == 0 && problem.activation == Activation::none;
}

}  // namespace ckt::tiled
