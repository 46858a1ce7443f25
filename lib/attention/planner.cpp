#include "planner.hpp"

#include "cost_constants.hpp"
#include "dbias.hpp"
#include "extents.hpp"
#include "helpers.hpp"
#include "hopper.hpp"
#include "tensors.hpp"

namespace ckt::attention_detail {
namespace {

// A section has whole bundles of lines, and no more than L2 holds.
struct Sections {
  int64_t lines_per_bundle;
  int64_t fitting_bundles;
  // Even beyond what L2 holds, so that the last section's short tiles can make up for its long
  // ones.
  int64_t least_items;

  // They are about equal: a short last one would start its longest tiles as the others end.
  uint32_t lines_of_each(int64_t lines, int64_t items_per_line) const {
    const int64_t most_bundles =
        larger(fitting_bundles, ceil_div(least_items, lines_per_bundle * items_per_line));
    const int64_t bundles = ceil_div(lines, lines_per_bundle);
    const int64_t each = ceil_div(bundles, ceil_div(bundles, most_bundles));
    return static_cast<uint32_t>(smaller(each * lines_per_bundle, lines));
  }
};

// One grid's lines, for any run of a batch's sequences.
struct Tiling {
  int32_t lines_per_sequence;
  int64_t tiles;
  int positions;
  int splits;
  Sections sections;
  bool backwards;

  int64_t items_per_sequence() const { return lines_per_sequence * tiles * splits; }

  map::TileGrid grid(int64_t first_sequence, int64_t sequences) const {
    map::TileGrid grid;
    if (items_per_sequence() && sequences) {
      const auto lines = static_cast<uint32_t>(sequences * lines_per_sequence);
      grid = map::TileGrid::of(lines, lines_per_sequence, static_cast<uint32_t>(tiles), positions,
                               splits, sections.lines_of_each(lines, tiles * splits));
    }
    grid.first_sequence = first_sequence;
    grid.backwards = backwards;
    return grid;
  }
};

class Planner {
 public:
  Planner(Device& device, const Machine& machine, const Candidate& kernel, const Request& request,
          Stream stream)
      : machine_(machine),
        kernel_(kernel),
        request_(request),
        lengths_(request),
        launches_(device, stream, attention_table()) {
    check_work();
    note_extents(launches_, request);
  }

  void forward(AttentionCacheParams params, int splits) {
    AttentionParams& p = params.attention;
    drop_what_is_empty(p);
    if (p.has_cache) {
      mark_vector_rows(p.k, shape_of_k(p));
      mark_vector_rows(p.v, shape_of_v(p));
      launch_append(launches_, params);
    }
    if (request_.has_rows()) {
      if (!params.rotary.pairs) place_input(p.q, shape_of_q(p));
      // Even one that has no entries must give kernels an address to clamp to.
      if (!p.has_cache || shape_of_k(p).is_empty()) {
        place_input(p.k, shape_of_k(p));
        place_input(p.v, shape_of_v(p));
      }
      mark_vector_rows(p.out, shape_of_out(p));
      launch_forward(p, splits);
    }
    launches_.run();
  }

  void backward(AttentionBackwardParams params) {
    AttentionParams& p = params.forward;
    drop_what_is_empty(p);
    place_input(p.q, shape_of_q(p));
    place_input(p.k, shape_of_k(p));
    place_input(p.v, shape_of_v(p));
    place_input(params.dout, shape_of_out(p));
    mark_vector_rows(p.out, shape_of_out(p));
    mark_vector_rows(params.dq, shape_of_q(p));
    mark_vector_rows(params.dk, shape_of_k(p));
    mark_vector_rows(params.dv, shape_of_v(p));
    if (p.heads == 0) {
      // No query sees any key, and a group of none cannot be divided by.
      p.queries = 0;
      p.heads = p.kv_heads;
      p.slopes = {};
      params.dsinks = nullptr;
    }
    launch_backward(params);
    launches_.run();
  }

 private:
  // The simulator's time goes with whole tiles, not with the problem inside them.
  void check_work() const {
    if (!launches_.is_checked()) return;
    const AttentionParams& p = request_.problem;
    const auto elements = [](const Shape& shape) {
      return 1.0 * shape.entries * shape.heads * shape.rows * shape.columns;
    };
    const int width = p.head_size + p.v_head_size;
    const Shape of_keys = request_.cached ? shape_of_new(p, width) : shape_of_k(p, width);
    launches_.device().check_work(
        tile_flops(kernel_, request_, lengths_),
        (elements(shape_of_q(p, width)) + elements(of_keys)) * size_of(kernel_.dtype));
  }

  // What kernels read whatever the lengths are must exist.
  void drop_what_is_empty(AttentionParams& p) const {
    if (p.has_cache) p.cache.capacity = request_.most_keys();
    if (p.sequences > 0) return;
    p.slopes = {};
    if (p.sinks.sequence_stride) p.sinks.data = nullptr;
  }

  void place_input(TensorRef& tensor, const Shape& shape) {
    mark_vector_rows(tensor, shape);
    if (!tensor.has_vector_rows) {
      tensor = tensor_of(launches_.copy_of(lines_of(tensor, shape)), shape);
    }
  }

  // For lines that read `bytes` each, which `sharers` neighbours have in common. Blocks go to the
  // dies in turn, so with a multiple of their number each line stays on one.
  Sections sections(double bytes, int sharers) const {
    const double room = machine_.backend == Backend::cuda ? kCudaSectionBytes : kDieSectionBytes;
    const int64_t bundle = round_up<int64_t>(sharers, machine_.dies);
    // Where tiles take equally long, nothing is gained by starting some ahead of their line's
    // others.
    if (!request_.is_masked()) return {bundle, 1, 0};
    return {bundle, static_cast<int64_t>(larger(room / larger(bytes, 1.0), 1.0)),
            2 * machine_.compute_units};
  }

  double bytes_of(int32_t positions) const {
    const AttentionParams& p = request_.problem;
    return 1.0 * positions * (p.head_size + p.v_head_size) * size_of(kernel_.dtype);
  }

  // Calls launch(first sequence, sequences) for runs whose items can be counted.
  template <class Launch>
  void for_each_run(int64_t items_per_sequence, Launch launch) const {
    if (items_per_sequence == 0) return;
    const int64_t all = request_.problem.is_packed() ? 1 : request_.problem.sequences;
    const int64_t most = kMaxItems / items_per_sequence;
    for (int64_t first = 0; first < all; first += most) launch(first, smaller(most, all - first));
  }

  void launch_forward(const AttentionParams& p, int splits) {
    const int pack = pack_of(kernel_, request_, lengths_);
    const int group = p.heads / p.kv_heads;
    const int positions = kernel_.tile_m / pack;
    const Tiling tiling{p.heads / pack,
                        tiles_of_line(p, p.queries, positions),
                        positions,
                        splits,
                        sections(bytes_of(lengths_.longest.band.keys), group / pack),
                        p.right < p.left};
    map::AttentionPlan plan{
        .problem = p,
        .grid = {},
        .pack = FastDivisor::of(pack),
        .group = FastDivisor::of(group),
        .page_size = FastDivisor::of(larger(p.keys, 1)),
        .states = splits > 1 ? allocate_states(launches_, p, splits) : map::SplitStates{}};
    for_each_run(tiling.items_per_sequence(), [&](int64_t first, int64_t sequences) {
      plan.grid = tiling.grid(first, sequences);
      if (kernel_.style == Style::tma) return launch_on_hopper(launches_, kernel_, plan);
      launches_.add_grids(*kernel_.kernel, plan.grid.items, plan, &map::AttentionPlan::first_item);
    });
    if (splits > 1) launch_merge(launches_, p, plan.states, splits);
  }

  void launch_backward(const AttentionBackwardParams& params) {
    const AttentionParams& p = params.forward;
    const int group = p.kv_heads ? p.heads / p.kv_heads : 0;
    const map::Band& band = lengths_.longest.band;
    const bool is_tma = kernel_.style == Style::tma;
    Tiling of_keys{p.kv_heads, tiles_of_line(p, p.keys, kernel_.key_tile),  kernel_.key_tile,
                   1,          sections(bytes_of(band.queries) * group, 1), p.left < p.right};
    if (is_tma && params.deterministic) {
      const double steps =
          1.0 * group * ceil_div(band.queries, kernel_.tile_m) / (request_.is_masked() ? 2 : 1);
      const double items = 1.0 * of_keys.items_per_sequence() * shape_of_q(p).entries;
      int64_t& lines = of_keys.sections.fitting_bundles;
      lines = larger(lines,
                     lines_that_hide_turns(kernel_.head_dim, machine_.compute_units, items, steps));
    }
    const Tiling of_queries{
        p.heads, tiles_of_line(p, p.queries, kernel_.query_tile), kernel_.query_tile,
        1,       sections(bytes_of(band.keys), larger(group, 1)), p.right < p.left};
    const Region zeros = is_tma ? hopper_zeros(launches_, kernel_, params) : Region{};
    map::AttentionBackwardPlan plan{.problem = params,
                                    .key_grid = {},
                                    .query_grid = {},
                                    .group = FastDivisor::of(larger(group, 1)),
                                    .rows = launch_statistics(launches_, params, zeros)};
    const int64_t items = of_keys.items_per_sequence() + of_queries.items_per_sequence();
    for_each_run(items, [&](int64_t first, int64_t sequences) {
      plan.key_grid = of_keys.grid(first, sequences);
      plan.query_grid = of_queries.grid(first, sequences);
      if (is_tma) return launch_on_hopper(launches_, kernel_, plan, zeros);
      launches_.add_grids(*kernel_.kernel, plan.key_grid.items + plan.query_grid.items, plan,
                          &map::AttentionBackwardPlan::first_item);
    });
    if (params.dbias.data) launch_dbias(launches_, plan);
    if (params.dsinks) launch_dsinks(launches_, params, plan.rows);
  }

  const Machine& machine_;
  const Candidate& kernel_;
  const Request& request_;
  Lengths lengths_;
  Launches launches_;
};

}  // namespace

void run_on_gpu(Device& device, const Machine& machine, const Candidate& kernel,
                const Request& request, const Schedule& schedule, Stream stream) {
  Planner planner(device, machine, kernel, request, stream);
  if (request.backward) return planner.backward(*request.backward);
  planner.forward(request.cached ? *request.cached : AttentionCacheParams{request.problem},
                  splits_of(schedule));
}

}  // namespace ckt::attention_detail
