// Which operands of Hopper's GEMM are marked to leave L2 first.
#include "check.hpp"
#include "ckt/host/errors.hpp"
#include "ckt/host/tensor_maps.hpp"
#include "ckt/host/tile_plans.hpp"

using namespace ckt;

namespace {

// Their letters, in bf16 with square tiles on 132 blocks.
std::string marked(int m, int n, int k, int tile, int splits = 1) {
  const Kernel kernel(join("name=any op=gemm arch=sm_90a dtype=bf16 layout=rcr pipeline=tma ",
                           "threads=384 lds_bytes=0 blocks_per_cu=1 tile_m=", tile, " tile_n=",
                           tile, " tile_k=64 wave_m=1 wave_n=1 cluster_m=1 steps_in_flight=4"));
  const tiled::Tiling tiling(kernel);
  const map::Problem problem(GemmParams{m, n, k, {}, {}, {}});
  map::TmaGemmPlan params{{}, 0, 0, {}, tiled::blank_plan(tiling, problem)};
  map::GemmPlan& plan = params.plan;
  tiled::order_tiles(plan, Machine(target("sm_90a"), 132), tiling, 1);
  plan.partition = map::Partition::split_k(plan.tiles_per_matrix.divisor, tiling.steps(k), splits);
  plan.workers = smaller(plan.partition.units(), 132u);
  tiled::choose_cache_policies(tiling, params);
  return join(params.reads_a_once ? "a" : "", params.reads_b_once ? "b" : "");
}

}  // namespace

TEST(what_later_rounds_read_again_stays) {
  CHECK(marked(1024, 1024, 1024, 128) == "ab");
  CHECK(marked(4096, 4096, 4096, 128) == "");
  CHECK(marked(16, 16384, 4096, 64) == "b");
  CHECK(marked(65536, 128, 1024, 128) == "a");
}

TEST(a_long_stream_is_not_marked) { CHECK(marked(16, 32768, 4096, 64) == ""); }

TEST(what_blocks_share_stays_if_they_would_drift_apart) {
  CHECK(marked(1024, 1024, 32768, 128) == "");
  CHECK(marked(1024, 1024, 32768, 128, 2) == "ab");
  CHECK(marked(16, 4096, 20000, 64) == "b");
  CHECK(marked(128, 3072, 3072, 64) == "ab");
  CHECK(marked(80, 3072, 3072, 64) == "ab");
}
