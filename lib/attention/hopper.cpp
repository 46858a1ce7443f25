#include "hopper.hpp"

#include <cmath>
#include <numeric>

#include "ckt/host/tensor_maps.hpp"
#include "ckt/map/tma_attention_plan.hpp"
#include "cost_constants.hpp"
#include "tensors.hpp"

namespace ckt::attention_detail {
namespace {

constexpr int kLineBytes = 128;
// Lanes store four 16-bit values at once.
constexpr int kStoreColumns = 4;
// The tickets, padded to keep what follows on a line of L2.
constexpr size_t kTicketBytes = 128;

bool takes_stores(const TensorRef& tensor, const Shape& shape) {
  const auto step = [](int64_t stride, int64_t size) { return size > 1 ? stride : 0; };
  const int64_t steps = step(tensor.entry_stride, shape.entries) |
                        step(tensor.head_stride, shape.heads) | step(tensor.row_stride, shape.rows);
  const auto address = static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data));
  return tensor.column_stride == 1 && (steps | shape.columns | address / 2) % kStoreColumns == 0;
}

// A RowMap's dimension `end`, in the longest steps that reach every row.
struct Ends {
  Ends(const TensorRef& tensor, const Shape& shape)
      : stride(larger<int64_t>(
            std::gcd(shape.entries > 1 ? tensor.entry_stride : 0, tensor.row_stride),
            kVectorBytes / size_of(tensor.dtype))),
        entry_step(shape.entries > 1 ? tensor.entry_stride / stride : 0),
        row_step(tensor.row_stride / stride),
        count((shape.entries - 1.0) * entry_step + 1.0 * shape.rows * row_step + 1) {}

  int64_t stride;
  int64_t entry_step;
  int64_t row_step;
  double count;
};

// Both as it is and as a dense copy.
bool has_countable_rows(const TensorRef& tensor, const Shape& shape) {
  return 1.0 * shape.entries * shape.heads * shape.rows < INT32_MAX &&
         (!has_vector_rows(tensor, shape) || Ends(tensor, shape).count < INT32_MAX);
}

void encode(Launches& launches, map::RowMap& map, const TensorRef& tensor, const Shape& shape,
            uint32_t box_rows, uint32_t box_heads = 1) {
  const int bytes = size_of(tensor.dtype);
  const auto count = [](auto size) { return static_cast<uint64_t>(size); };
  const Ends ends(tensor, shape);
  map.entry_step = static_cast<uint32_t>(ends.entry_step);
  map.row_step = static_cast<uint32_t>(ends.row_step);
  const uint64_t row_bytes = count(tensor.row_stride * bytes);
  const uint64_t wrap_bytes = UINT64_MAX / map.kPlaces + 1 - row_bytes;
  static_cast<Gpu&>(launches.device())
      .encode_box_map(
          &map.boxes,
          {.data = tensor.data,
           .element_bytes = bytes,
           .round_to_tf32 = false,
           .rank = 5,
           .sizes = {count(shape.columns), count(shape.heads), count(map.kPlaces),
                     count(ends.count), count(map.kPlaces + 1)},
           .stride_bytes = {count(tensor.head_stride * bytes), row_bytes,
                            count(ends.stride * bytes), wrap_bytes},
           .box = {static_cast<uint32_t>(kLineBytes / bytes), box_heads, box_rows, 1, 1}});
}

uint32_t workers_for(const Launches& launches, uint32_t items) {
  return smaller<uint32_t>(items, launches.device().info().compute_units);
}

// A cache counts as full, as only the device knows its lengths.
bool streams_keys(const Candidate& kernel, const map::AttentionPlan& plan) {
  const AttentionParams& p = plan.problem;
  const double keys =
      p.has_cache ? 1.0 * p.sequences * p.cache.capacity : 1.0 * shape_of_k(p).entries * p.keys;
  return plan.grid.tiles == 1 && plan.pack.divisor == plan.group.divisor &&
         tiled::is_short_stream(keys * p.kv_heads * (p.head_size + p.v_head_size) *
                                size_of(kernel.dtype));
}

// All but the addresses.
map::DqSums dq_layout(const Candidate& kernel, const AttentionParams& p) {
  const int32_t per_entry = ceil_div(p.queries, kernel.tile_m);
  return {.tile_rows = kernel.tile_m,
          .tile_columns = kernel.head_dim,
          .tiles_per_head = p.is_packed()
                                ? map::TileGrid::packed_tiles(p.queries, p.sequences, kernel.tile_m)
                                : p.sequences * per_entry,
          .tiles_per_entry = per_entry};
}

size_t bytes_of_sums(const map::DqSums& sums, int heads) {
  return sums.tiles_per_head * heads * sums.tile_rows * sums.tile_columns * sizeof(float);
}

}  // namespace

const char* hopper_refusal(const Candidate& kernel, const Request& request) {
  const AttentionParams& p = request.problem;
  for (const Descale* descale : {&p.descale_q, &p.descale_k, &p.descale_v}) {
    if (descale->factors.data && descale->factors.row_stride) {
      return "it takes descale factors for tensors or heads, not for rows";
    }
  }
  const AttentionBackwardParams* backward = request.backward;
  // Few enough tiles also leave a backward call one launch, as its tickets need.
  const double rows = larger<double>(p.queries, backward ? p.keys : 0);
  const double lines = 1.0 * p.heads * p.sequences;
  if (2 * (lines + (p.is_packed() ? p.heads : lines) * rows / kernel.tile_m) >= INT32_MAX ||
      !has_countable_rows(p.q, shape_of_q(p)) || !has_countable_rows(p.k, shape_of_k(p)) ||
      !has_countable_rows(p.v, shape_of_v(p)) ||
      (backward && !has_countable_rows(backward->dout, shape_of_out(p)))) {
    return "it counts rows and tiles in 31 bits";
  }
  const bool stores = backward ? takes_stores(backward->dq, shape_of_q(p)) &&
                                     takes_stores(backward->dk, shape_of_k(p)) &&
                                     takes_stores(backward->dv, shape_of_v(p))
                               : takes_stores(p.out, shape_of_out(p));
  return stores ? nullptr : "it needs results whose rows are dense, and start and end on 8 bytes";
}

void launch_on_hopper(Launches& launches, const Candidate& kernel, const map::AttentionPlan& plan) {
  const AttentionParams& p = plan.problem;
  const int box_keys = p.cache.pages.data ? std::gcd(p.keys, kernel.tile_n) : kernel.tile_n;
  const map::Workers workers{workers_for(launches, plan.grid.items)};
  map::TmaAttentionPlan params{{}, {}, {}, workers, box_keys, streams_keys(kernel, plan), plan};
  encode(launches, params.q, p.q, shape_of_q(p), plan.grid.positions.divisor, plan.pack.divisor);
  encode(launches, params.k, p.k, shape_of_k(p), box_keys);
  // wgmma cannot transpose an 8-bit operand, so v needs a copy anyway.
  const Shape of_v = shape_of_v(p);
  const TensorRef v = kernel.dtype == DType::fp8
                          ? tensor_of(launches.copy_of(lines_of(p.v, of_v), DType::bf16), of_v)
                          : p.v;
  encode(launches, params.v, v, of_v, box_keys);
  const bool is_masked = smaller(p.left, p.right) < kMaxPositions && plan.grid.tiles > 1;
  if (plan.grid.items > params.workers.count &&
      (is_masked || p.is_packed() || p.cache.lengths.data)) {
    params.workers.tickets = static_cast<uint32_t*>(launches.allocate_zeros(sizeof(uint32_t)));
  }
  launches.add(*kernel.kernel, params.workers.count, params, true);
}

int64_t lines_that_hide_turns(int head_dim, int blocks, double items, double steps) {
  // Each key tile of a line trails the one before by a turn at dq. With one line, the last block
  // would so start this many steps late.
  const double lag = (head_dim > 128 ? kStepsPerWideTurn : kStepsPerTurn) * blocks;
  // Within an item's length, that wait is paid only once.
  const double bearable = smaller(steps, kLagShareOfPass * items * steps / blocks);
  const double lines = std::ceil(lag / larger(bearable, 1.0));
  return larger(smaller<int64_t>(std::llround(lines), blocks / kLeastBlocksOnLine), int64_t{1});
}

Region hopper_zeros(Launches& launches, const Candidate& kernel,
                    const AttentionBackwardParams& problem) {
  const int heads = problem.forward.heads;
  const map::DqSums sums = dq_layout(kernel, problem.forward);
  const size_t bytes =
      kTicketBytes + (problem.deterministic
                          ? round_up(sums.tiles_per_head * heads * sizeof(uint32_t), kVectorBytes)
                          : bytes_of_sums(sums, heads));
  return {launches.allocate(bytes), bytes};
}

void launch_on_hopper(Launches& launches, const Candidate& kernel,
                      const map::AttentionBackwardPlan& plan, const Region& zeros) {
  const AttentionParams& p = plan.problem.forward;
  map::DqSums sums = dq_layout(kernel, p);
  void* const cleared = static_cast<char*>(zeros.data) + kTicketBytes;
  const bool takes_turns = plan.problem.deterministic;
  sums.turns = takes_turns ? static_cast<uint32_t*>(cleared) : nullptr;
  sums.data =
      static_cast<float*>(takes_turns ? launches.allocate(bytes_of_sums(sums, p.heads)) : cleared);
  const map::Workers workers{workers_for(launches, plan.key_grid.items),
                             static_cast<uint32_t*>(zeros.data)};
  map::TmaAttentionBackwardPlan params{{}, {}, {}, {}, workers, sums, plan};
  // A tile waits only for those before it, which must so have the earlier tickets.
  params.plan.key_grid.backwards &= !takes_turns;
  encode(launches, params.q, p.q, shape_of_q(p), kernel.tile_m);
  encode(launches, params.k, p.k, shape_of_k(p), kernel.tile_n);
  encode(launches, params.v, p.v, shape_of_v(p), kernel.tile_n);
  encode(launches, params.dout, plan.problem.dout, shape_of_out(p), kernel.tile_m);
  launches.add(*kernel.kernel, workers.count, params, true);
  launches.add(launches.helper("attention_round_dq", kernel.dtype), plan.query_grid.items,
               map::DqPlan{sums, plan}, true);
}

}  // namespace ckt::attention_detail
