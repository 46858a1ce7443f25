#include "dbias.hpp"

#include "ckt/host/errors.hpp"
#include "ckt/map/dbias_plan.hpp"
#include "cost_model.hpp"

namespace ckt::attention_detail {

void launch_dbias(Launches& launches, const map::AttentionBackwardPlan& backward) {
  const auto& [sequences, heads, queries, keys] = backward.problem.dbias_sizes;
  if (sequences == 0 || heads == 0 || queries == 0 || keys == 0) return;
  const Kernel& kernel = launches.helper("dbias", backward.problem.forward.q.dtype);
  const int64_t query_tiles = ceil_div(queries, kernel.row.integer("query_tile"));
  const int64_t key_tiles = ceil_div(keys, kernel.row.integer("key_tile"));
  if (query_tiles * key_tiles > kMaxItems / heads) {
    throw UnsupportedError(join("dbias has ", heads, " x ", queries, " x ", keys,
                                " elements for one sequence, which is too many for a GPU"));
  }
  map::DbiasPlan plan{.problem = backward.problem,
                      .rows = backward.rows,
                      .group = backward.group,
                      .heads = FastDivisor::of(static_cast<uint32_t>(heads)),
                      .query_tiles = FastDivisor::of(static_cast<uint32_t>(query_tiles)),
                      .key_tiles = FastDivisor::of(static_cast<uint32_t>(key_tiles))};
  const int64_t items_per_sequence = heads * query_tiles * key_tiles;
  const int64_t most = kMaxItems / items_per_sequence;
  for (; plan.first_sequence < sequences; plan.first_sequence += most) {
    launches.add_grids(kernel, smaller(most, sequences - plan.first_sequence) * items_per_sequence,
                       plan, &map::DbiasPlan::first_item);
  }
}

}  // namespace ckt::attention_detail
