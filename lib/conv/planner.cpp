#include "planner.hpp"

#include "ckt/host/tile_plans.hpp"
#include "empty_sums.hpp"
#include "hopper.hpp"
#include "implicit_gemm.hpp"
#include "narrow.hpp"

namespace ckt::conv_detail {
namespace {

using Direction = ConvDirection;

void note_arguments(Launches& launches, const ConvParams& p) {
  if (!launches.is_checked()) return;
  const bool is_forward = p.direction == Direction::forward;
  const bool writes_x = p.direction == Direction::backward_data;
  const bool writes_w = p.direction == Direction::backward_weight;
  note_extent(launches, writes_x ? "dx" : "x", x_of(p), writes_x);
  note_extent(launches, writes_w ? "dw" : "w", w_of(p), writes_w);
  note_extent(launches, is_forward ? "y" : "dy", y_of(p), is_forward);
  if (!is_forward || !p.bias) return;
  const int64_t count = int64_t{p.groups} * p.filters;
  launches.note({"bias", p.bias, size_of(p.bias_dtype), false, 1, {count}, {p.bias_stride}});
}

// The simulator's time goes with whole tiles, not with the problem inside them.
double flops_of(const Candidate& kernel, const ConvParams& p) {
  if (has_no_products(p)) return 0;
  if (kernel.style == Style::direct) {
    return 2 * output_pixels(p) * taps_of(p) * p.groups * p.channels * p.filters;
  }
  double flops = 0;
  for_each_part(p, kMaxPixels, [&](const ConvParams& part) {
    const ImplicitGemm implicit(kernel, part);
    const uint32_t phases = implicit.geometry.phases;
    const double depth =
        phases > 1 ? taps_of(p) * implicit.geometry.tap_pitch.divisor / phases : implicit.gemm.k;
    flops += 2 * implicit.tiles * kernel.tile_m * kernel.cluster_m * kernel.tile_n * kernel.tile_k *
             kernel.steps(static_cast<int64_t>(depth));
  });
  return flops;
}

class Planner {
 public:
  Planner(Launches& launches, const Machine& machine, const Candidate& kernel,
          const Schedule& schedule)
      : launches_(launches), machine_(machine), kernel_(kernel), schedule_(schedule) {}

  void add_call(const ConvParams& problem, double most_pixels) {
    Placement placement(kernel_, problem);
    for (Placed& input : placement.inputs) {
      if (input.copy) input.copy = copied_in(launches_, input.given, *input.copy);
    }
    Placed& result = placement.result;
    if (result.copy) result.copy = allocated(launches_, *result.copy);
    const ConvParams placed = placement.placed();
    if (needs_cutting(placed, most_pixels)) {
      add_parts(placed, most_pixels);
    } else {
      const ConvParams whole = collapsed(placed);
      add_passes(whole, ImplicitGemm(kernel_, whole), false);
    }
    if (result.copy) add_copy(launches_, *result.copy, result.given);
  }

 private:
  void add_parts(const ConvParams& problem, double most_pixels) {
    std::vector<ConvParams> parts;
    for_each_part(problem, most_pixels,
                  [&](const ConvParams& part) { parts.push_back(collapsed(part)); });
    const bool is_summed = problem.direction == Direction::backward_weight;
    MatrixRef sums;
    for (const ConvParams& part : parts) {
      ImplicitGemm implicit(kernel_, part);
      if (is_summed) {
        // Each part adds the sums so far, and only the last rounds them.
        Epilogue& epilogue = implicit.gemm.epilogue;
        epilogue.c = sums;
        epilogue.beta = 1;
        if (!sums.data) sums = allocate_sums(implicit.gemm);
        if (&part != &parts.back()) epilogue.out = sums;
      }
      add_passes(part, implicit, is_summed);
    }
  }

  MatrixRef allocate_sums(const GemmParams& gemm) {
    return {.data = launches_.allocate(gemm.matrices() * gemm.m * gemm.n * sizeof(float)),
            .row_stride = gemm.n,
            .column_stride = 1,
            .dtype = DType::fp32,
            .rows_are_aligned = true,
            .batch_strides = {gemm.m * gemm.n, 0}};
  }

  void add_passes(const ConvParams& part, const ImplicitGemm& implicit, bool is_summed) {
    map::ConvPlan plan{tiled::blank_plan(kernel_, map::Problem(implicit.gemm)), implicit.geometry};
    tiled::order_tiles(plan, machine_, kernel_, implicit.geometry.phases);
    tiled::Passes passes(machine_, kernel_, implicit.shape,
                         allowed_schedule(kernel_, implicit, schedule_, is_summed),
                         static_cast<uint32_t>(implicit.tiles));
    while (passes.next(plan)) {
      const bool shares = plan.partition.shared_tiles > 0;
      if (shares) plan.partials.data = slots(passes.slot_bytes(plan), passes.pools());
      if (kernel_.style == Style::tma) {
        launch_on_hopper(launches_, kernel_, part, plan);
      } else {
        launches_.add(*kernel_.kernel, plan.workers, plan);
      }
      if (!shares) continue;
      const Kernel& reducer = tiled::reducer(launches_.device());
      launches_.add<map::GemmPlan>(reducer, tiled::reducing_blocks(reducer, plan), plan, true);
    }
  }

  // One launch's slots are summed before the next starts.
  void* slots(size_t bytes, bool as_zeros) {
    if (as_zeros) return launches_.allocate_zeros(bytes);
    if (bytes > slots_.bytes) slots_ = {launches_.allocate(bytes), bytes};
    return slots_.data;
  }

  Launches& launches_;
  const Machine& machine_;
  const Candidate& kernel_;
  Schedule schedule_;
  Region slots_;
};

}  // namespace

void run_on_gpu(Device& device, const Machine& machine, const Candidate& kernel,
                const Request& request, const Schedule& schedule, Stream stream,
                double most_pixels) {
  const ConvParams& problem = request.problem;
  Launches launches(device, stream, conv_table());
  if (launches.is_checked()) {
    device.check_work(flops_of(kernel, problem),
                      x_of(problem).bytes() + w_of(problem).bytes() + y_of(problem).bytes());
  }
  note_arguments(launches, problem);
  if (has_no_products(problem)) {
    add_empty_sums(launches, problem);
  } else if (kernel.style == Style::direct) {
    launch_narrow(launches, machine, kernel, request, schedule);
  } else {
    Planner(launches, machine, kernel, schedule).add_call(problem, most_pixels);
  }
  launches.run();
}

}  // namespace ckt::conv_detail
