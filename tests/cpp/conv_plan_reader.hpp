// A GPU that does, in plain loops, what the comments of each plan say. With it the planner is
// tested apart from the kernels, and at sizes that no memory holds.
#pragma once

#include <cstring>
#include <list>

#include "check.hpp"
#include "ckt/core/helper_params.hpp"
#include "ckt/core/rearrange_params.hpp"
#include "ckt/host/errors.hpp"
#include "ckt/map/conv_plan.hpp"
#include "conv_problems.hpp"

namespace ckt {

class PlanReader final : public Device {
 public:
  // Helper kernels are remembered by their device's address, so readers never end. Unless it
  // `computes`, a reader only keeps a record.
  static PlanReader& fresh(bool computes) {
    static auto& readers = *new std::list<PlanReader>;
    return readers.emplace_back(computes);
  }
  explicit PlanReader(bool computes)
      : Device({Backend::hip, 0, "reader", "gfx942", computes ? 5 : 304}), computes_(computes) {}

  void prepare(const Kernel& kernel) override { fail_at_step(kernel.name); }

  void* allocate(size_t size, Stream) override {
    fail_at_step("memory");
    bytes += size;
    return memory_.emplace_back(computes_ ? size : 1, '\xff').data();
  }
  void release(void* data, Stream) noexcept override {
    memory_.remove_if([&](const std::vector<char>& each) { return each.data() == data; });
  }
  bool holds_memory() const { return !memory_.empty(); }

  void launch(const Kernel& kernel, const Launch& launch) override {
    ops += (ops.empty() ? "" : " ") + kernel.op;
    CHECK(launch.blocks > 0 && launch.blocks <= 1 << 21);
    if (kernel.op.starts_with("conv")) {
      plans.push_back(*static_cast<const map::ConvPlan*>(launch.params));
      if (computes_) multiply(kernel.op, plans.back());
    } else if (kernel.op == "rearrange") {
      copies.push_back(*static_cast<const RearrangeParams*>(launch.params));
      if (computes_) copy(copies.back(), kernel.row.text("dtype") == "fp32" ? 4 : 2);
    } else if (kernel.op == "reduce") {
      if (computes_)
        reduce(*static_cast<const map::GemmPlan*>(launch.params), launch.blocks, kernel.threads);
    } else if (computes_) {
      const auto& clear = *static_cast<const RepackParams*>(launch.params);
      std::memset(clear.destination, 0, clear.threads * kVectorBytes);
    }
  }

  std::string ops;
  std::vector<map::ConvPlan> plans;
  std::vector<RearrangeParams> copies;
  size_t bytes = 0;
  int steps_to_failure = -1;

 private:
  struct Element {
    map::BatchIndex batch;
    int64_t row, column;
    size_t in_slot;
  };

  void fail_at_step(const std::string& what) {
    if (steps_to_failure-- == 0) throw DeviceError("no " + what);
  }

  static void copy(const RearrangeParams& p, int bytes) {
    const auto address = [&](const RearrangeParams::Side& side, const Index& i) {
      int64_t offset = i[4] * side.group_stride + i[5] * side.channel_stride, row = i[0];
      for (int d = 0; d < 3; row /= p.row_sizes[d++].divisor) {
        offset += row % p.row_sizes[d].divisor * side.row_strides[d];
      }
      char* at = static_cast<char*>(side.data) + (offset + row * side.row_strides[3]) * bytes;
      CHECK(!side.has_vectors || (reinterpret_cast<uintptr_t>(at) - i[5] * bytes) % 16 == 0);
      return at;
    };
    const int64_t groups = p.columns / p.runs_per_group.divisor;
    for_each_index({p.rows, 1, 1, 1, groups, p.destination.channels}, [&](const Index& i) {
      std::memset(address(p.destination, i), 0, bytes);
      if (i[5] < p.source.channels)
        std::memcpy(address(p.destination, i), address(p.source, i), bytes);
    });
  }

  template <class Action>
  static void for_each_element(const map::GemmPlan& plan, uint32_t index, Action action) {
    index += plan.first_tile;
    const uint32_t matrix = index / plan.tiles_per_matrix.divisor, inner = plan.inner_batch.divisor;
    const map::Tile tile = plan.order.tile(index % plan.tiles_per_matrix.divisor);
    for (uint32_t i = 0; i < plan.tile_m * plan.tile_n; ++i) {
      const Element at{{matrix / inner, matrix % inner},
                       tile.row * plan.tile_m + i / plan.tile_n,
                       tile.column * plan.tile_n + i % plan.tile_n,
                       i};
      if (at.row < plan.problem.m && at.column < plan.problem.n) action(at);
    }
  }

  static float& in_slot(const map::GemmPlan& plan, size_t slot, const Element& at) {
    return static_cast<float*>(
        plan.partials.data)[slot * plan.partials.rows * plan.tile_n + at.in_slot];
  }

  static void finish(const map::Problem& problem, const Element& at, float sum) {
    const auto offset = [&](const MatrixRef& m) {
      const int64_t row = map::offset_of(m, at.batch) + at.row * m.row_stride;
      CHECK(!m.rows_are_aligned ||
            (reinterpret_cast<uintptr_t>(m.data) + row * size_of(m.dtype)) % 16 == 0);
      return row + at.column * m.column_stride;
    };
    for (int t = 0; t < problem.terms.count; ++t) {
      const Term& term = problem.terms.list[t];
      sum += term.factor * load(term.matrix.data, term.matrix.dtype, offset(term.matrix));
    }
    if (problem.activation == Activation::relu && sum < 0) sum = 0;
    store(problem.out.data, problem.out.dtype, offset(problem.out), sum);
  }

  static void reduce(const map::GemmPlan& plan, uint32_t blocks, int threads) {
    const uint32_t tiles =
        blocks / ceil_div(plan.partials.rows * plan.tile_n / kReduceRun, threads);
    for (uint32_t shared = 0; shared < tiles; ++shared) {
      const auto slots = plan.partials.reduction == Reduction::atomic
                             ? map::Partition::Slots{1, 1, shared, 0, 0}
                             : plan.partition.slots_of(shared);
      for_each_element(plan, plan.partition.whole_tiles + shared, [&](const Element& at) {
        float sum = 0;
        for (uint32_t i = 0; i < slots.count; ++i) sum += in_slot(plan, slots[i], at);
        finish(plan.problem, at, sum);
      });
    }
  }

  // As a kernel does, it takes whole vectors, and trusts their alignment and padding.
  static float read(const ImageRef& tensor, DType dtype, const Index& i) {
    const int64_t offset = offset_in(tensor, i);
    CHECK(offset >= 0 && tensor.channel_stride == 1);
    CHECK((reinterpret_cast<uintptr_t>(tensor.data) + (offset - i[5]) * size_of(dtype)) % 16 == 0);
    return load(tensor.data, dtype, offset);
  }

  static float product(const std::string& op, const map::ConvPlan& plan, const Element& at,
                       int64_t k) {
    const map::ConvGeometry& g = plan.geometry;
    const DType dtype = plan.problem.a.dtype;
    const bool by_data = op == "conv_backward_data", by_weight = op == "conv_backward_weight";
    const map::PhaseTaps taps = by_data ? g.taps<ConvDirection::backward_data>(at.batch.inner)
                                        : g.taps<ConvDirection::forward>(0);
    const map::Pixel pixel = g.pixel(by_weight ? k : at.row);
    int64_t tap = (by_weight ? at.column : k) / g.tap_pitch.divisor;
    const int64_t channel = (by_weight ? at.column : k) % g.tap_pitch.divisor;
    if (tap >= taps.count() || (by_data && channel >= g.source_channels)) return 0;
    Index source = {pixel.image, 0, 0, 0, at.batch.outer, channel};
    Index filter = {by_data ? channel : at.column, 0, 0, 0, at.batch.outer,
                    by_data ? at.column : channel};
    for (int a = kConvAxes - 1; a >= 0; tap /= taps.runs[a--].count) {
      const map::TapRun& run = taps.runs[a];
      source[a + 1] =
          run.origin + pixel.positions[a] * run.step + tap % run.count * run.source_step;
      filter[a + 1] = run.first + tap % run.count * run.filter_step;
      if (source[a + 1] < 0 || source[a + 1] >= g.source_lengths[a]) return 0;
    }
    const MatrixRef& dy = plan.problem.a;
    return read(g.source, dtype, source) *
           (by_weight ? read({dy.data, dy.column_stride, {}, dy.batch_strides[0], dy.row_stride},
                             dtype, {k, 0, 0, 0, at.batch.outer, at.row})
                      : read(g.filter, dtype, filter));
  }

  static void multiply(const std::string& op, const map::ConvPlan& plan) {
    CHECK(plan.geometry.phases == 1 || plan.partition.shared_tiles == 0);
    for (uint32_t unit = 0; unit < plan.partition.units(); ++unit) {
      map::Piece piece;
      for (uint32_t index = 0, goes_on = true; goes_on; ++index) {
        goes_on = plan.partition.piece_of(unit, index, piece);
        for_each_element(plan, piece.tile, [&](Element at) {
          float sum = 0;
          const int64_t end = smaller<int64_t>(piece.end * plan.tile_k, plan.problem.k);
          for (int64_t k = piece.begin * plan.tile_k; k < end; ++k) sum += product(op, plan, at, k);
          if (piece.slot == map::Piece::kWhole) {
            if (op == "conv_backward_data")
              at.row = plan.geometry.input_pixel(at.batch.inner, at.row);
            if (at.row >= 0) finish(plan.problem, at, sum);
          } else if (plan.partials.reduction == Reduction::atomic) {
            in_slot(plan, piece.tile - plan.partition.whole_tiles, at) += sum;
          } else {
            in_slot(plan, piece.slot, at) = sum;
          }
        });
      }
    }
  }

  bool computes_;
  std::list<std::vector<char>> memory_;
};

}  // namespace ckt
