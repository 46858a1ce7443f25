#include "planner.hpp"

#include <algorithm>
#include <list>
#include <vector>

#include "ckt/host/scoped.hpp"
#include "ckt/host/tensor_maps.hpp"
#include "ckt/host/tile_plans.hpp"
#include "cpu_planner.hpp"

namespace ckt::gemm_detail {
namespace {

// The part of a batch that starts at `first` along dimension `d`.
GemmParams part_of_batch(GemmParams problem, int d, int64_t first, int64_t count) {
  const auto move = [&](MatrixRef& matrix) {
    if (!matrix.data) return;
    matrix.data =
        static_cast<char*>(matrix.data) + first * matrix.batch_strides[d] * size_of(matrix.dtype);
  };
  for (auto* matrix : {&problem.a, &problem.b, &problem.block_scale_a, &problem.block_scale_b}) {
    move(*matrix);
  }
  for_each_view(problem.epilogue, move);
  problem.batch[d] = count;
  return problem;
}

class Planner {
 public:
  Planner(Device& device, const Machine& machine, const Candidate& kernel, const Schedule& schedule,
          const Request& request, Stream stream)
      : device_(device),
        machine_(machine),
        kernel_(kernel),
        schedule_(schedule),
        request_(request),
        stream_(stream),
        copier_(device, stream) {}

  void run_one(const GemmParams& given) {
    const int64_t tiles_per_matrix = kernel_.tile_rows(given) * kernel_.tile_columns(given);
    if (!given.offsets && 1.0 * tiles_per_matrix * given.matrices() > tiled::kMaxTiles) {
      const int d = given.batch[0] > 1 ? 0 : 1;
      const int64_t half = given.batch[d] / 2;
      run_one(part_of_batch(given, d, 0, half));
      return run_one(part_of_batch(given, d, half, given.batch[d] - half));
    }
    const auto [placed, a, b] = place(given, given.m);
    map::TmaGemmPlan params{
        placed.maps, a_bytes_per_stage(given.m), 0, {}, tiled::blank_plan(kernel_, placed.problem)};
    map::GemmPlan& plan = params.plan;
    if (given.offsets) {
      plan.groups = {static_cast<uint32_t>(given.batch[0]), given.offsets, given.offsets_stride};
      note({"offsets", given.offsets, 4, false, 1, {given.batch[0] + 1}, {given.offsets_stride}});
      const double rows = kernel_.tile_rows(given) + smaller(given.batch[0], given.m) - 1;
      return launch_groups(params, rows * kernel_.tile_columns(given));
    }
    if (kernel_.style == Style::tma) {
      tiled::stop_at_edges(static_cast<Gpu&>(device_), kernel_, a, b, params);
    }
    tiled::order_tiles(plan, machine_, kernel_, given.batch[1]);
    run_tiles(params, given, static_cast<uint32_t>(tiles_per_matrix * given.matrices()));
  }

  void run_list(std::span<const GemmParams> problems) {
    std::vector<map::ListedProblem> list;
    double tiles = 0;
    const int64_t tallest = std::ranges::max(problems, {}, &GemmParams::m).m;
    for (const GemmParams& problem : problems) {
      list.push_back(place(problem, tallest).listed);
      tiles += 1.0 * kernel_.tile_rows(problem) * kernel_.tile_columns(problem);
    }
    const size_t bytes = list.size() * sizeof(map::ListedProblem);
    void* table = allocate(bytes);
    copier_.upload(table, list.data(), bytes);
    map::TmaGemmPlan params{
        {}, a_bytes_per_stage(tallest), 0, {}, tiled::blank_plan(kernel_, list.front().problem)};
    params.plan.groups = {.count = static_cast<uint32_t>(list.size()),
                          .list = static_cast<const map::ListedProblem*>(table)};
    launch_groups(params, tiles);
  }

 private:
  struct Placed {
    map::ListedProblem listed;
    Lines a;
    Lines b;
  };

  void* allocate(size_t bytes) {
    void* memory = workspaces_.emplace_back(device_, bytes, stream_).data();
    note(extent_of("workspace", memory, bytes, true));
    return memory;
  }

  uint32_t a_bytes_per_stage(int64_t tallest) const {
    return tiled::lines_of_a_per_stage(kernel_, tallest) * map::kTmaRowBytes;
  }

  void note(const Extent& extent) {
    if (device_.info().backend == Backend::simulator) extents_.push_back(extent);
  }

  // The lines that the kernel will read, at which `matrix` is repointed.
  Lines place_operand(const char* name, Lines lines, MatrixRef& matrix, char order, bool copies,
                      DType dtype, bool shuffled) {
    if (copies) {
      Lines copy = copy_layout(lines, dtype, shuffled);
      copy.data = matrix.data = allocate(bytes_of_copy(copy));
      copier_.copy_lines(lines, copy);
      lines = copy;
      matrix.dtype = dtype;
      matrix.row_stride = order == 'r' ? copy.pitch : 1;
      matrix.column_stride = order == 'r' ? 1 : copy.pitch;
    } else {
      note(extent_of(name, lines));
    }
    std::ranges::copy(lines.batch_strides, matrix.batch_strides);
    return lines;
  }

  // Copies the operands that need it, and describes the problem as the kernel then finds it.
  Placed place(GemmParams problem, int64_t tallest) {
    const Fit fit = kernel_.fit(problem, request_);
    const Lines a = place_operand("a", lines_of_a(problem, kernel_.order_a), problem.a,
                                  kernel_.order_a, fit.copies_a, kernel_.dtype, false);
    const Lines b =
        place_operand("b", lines_of_b(problem, kernel_.order_b), problem.b, kernel_.order_b,
                      fit.copies_b, kernel_.dtype_b, kernel_.needs_shuffled_b);
    problem.packing_b = b.is_shuffled ? Packing::shuffled : Packing::none;
    MatrixRef& out = problem.epilogue.out;
    std::ranges::copy(lines_of_view(problem, out).batch_strides, out.batch_strides);
    if (device_.info().backend == Backend::simulator) note_epilogue(problem);
    map::ListedProblem placed{{}, map::Problem(problem)};
    if (kernel_.style == Style::tma) {
      Gpu& gpu = static_cast<Gpu&>(device_);
      placed.maps = {
          tiled::map_of_a(gpu, kernel_, a, tiled::lines_of_a_per_stage(kernel_, tallest)),
          tiled::map_of_b(gpu, kernel_, b),
          tiled::choose_store(gpu, kernel_, placed.problem, lines_of_view(problem, out),
                              problem.offsets)};
    }
    return {placed, a, b};
  }

  void note_epilogue(const GemmParams& problem) {
    const Epilogue& epilogue = problem.epilogue;
    for_each_view(epilogue, [&](const MatrixRef& view) {
      const bool is_out = &view == &epilogue.out;
      note(extent_of(is_out ? "out" : "an epilogue input", lines_of_view(problem, view), is_out));
    });
    const auto note_scales = [&](const char* name, const MatrixRef& scales, int64_t rows,
                                 int64_t columns) {
      if (scales.data) note(extent_of(name, Lines::of(scales, rows, columns, 'r', problem.batch)));
    };
    const int64_t blocks = ceil_div(problem.k, kScaleBlock);
    note_scales("scale_a", problem.block_scale_a, problem.m, blocks);
    note_scales("scale_b", problem.block_scale_b, blocks, ceil_div(problem.n, kScaleBlock));
  }

  void run_tiles(map::TmaGemmPlan& params, const GemmParams& problem, uint32_t tiles) {
    map::GemmPlan& plan = params.plan;
    tiled::Passes passes(machine_, kernel_, shape_of(kernel_, problem), schedule_, tiles);
    while (passes.next(plan)) {
      if (plan.partition.shared_tiles == 0) return launch(params);
      const bool sums_integers = kernel_.dtype == DType::int8 && !kernel_.block_scales;
      const Kernel& reducer = tiled::reducer(device_, sums_integers ? DType::int8 : DType::fp32);
      if (!plan.partials.data) {
        const size_t bytes = passes.slot_bytes(plan);
        plan.partials.data = allocate(bytes);
        if (passes.pools()) copier_.clear(plan.partials.data, bytes);
      }
      launch(params);
      device_.launch(reducer, {.blocks = tiled::reducing_blocks(reducer, plan),
                               .params = &plan,
                               .params_bytes = sizeof(plan),
                               .stream = stream_,
                               .extents = extents_,
                               .starts_early = true});
    }
  }

  void launch_groups(map::TmaGemmPlan& params, double tiles) const {
    params.plan.workers = smaller<double>(tiles, tiled::workers_of(machine_, kernel_));
    launch(params);
  }

  void launch(map::TmaGemmPlan& params) const {
    if (params.plan.problem.terms.count == 0) return shorten_and_launch(params);
    // The reducer, and the next pass, need all the terms.
    map::TmaGemmPlan copy = params;
    shorten_and_launch(copy);
  }

  void shorten_and_launch(map::TmaGemmPlan& params) const {
    const bool takes_maps = kernel_.style == Style::tma;
    if (takes_maps) {
      tiled::shorten_epilogue(params);
      tiled::choose_cache_policies(kernel_, params);
    }
    device_.launch(*kernel_.kernel,
                   {.blocks = params.plan.workers * kernel_.cluster_m,
                    .params = takes_maps ? static_cast<const void*>(&params) : &params.plan,
                    .params_bytes = takes_maps ? sizeof(params) : sizeof(params.plan),
                    .stream = stream_,
                    .extents = extents_});
  }

  Device& device_;
  const Machine& machine_;
  const Candidate& kernel_;
  Schedule schedule_;
  const Request& request_;
  Stream stream_;
  Copier copier_;
  std::list<Workspace> workspaces_;
  std::vector<Extent> extents_;
};

// The simulator's time goes with whole tiles, not with the problem inside them.
void check_work(const Device& device, const Candidate& kernel,
                std::span<const GemmParams> problems) {
  double flops = 0, elements = 0;
  for (const GemmParams& p : problems) {
    const double matrices = p.offsets ? 1 : 1.0 * p.batch[0] * p.batch[1];
    const double rows = matrices * kernel.tile_rows(p) + (p.offsets ? smaller(p.batch[0], p.m) : 0);
    flops += 2 * rows * kernel.tile_m * round_up(p.n, kernel.tile_n) * round_up(p.k, kernel.tile_k);
    elements += matrices * ((1.0 * p.m + p.n) * p.k + 1.0 * p.m * p.n);
  }
  device.check_work(flops, elements * size_of(kernel.dtype));
}

}  // namespace

void run(Device& device, const Machine& machine, const Candidate& kernel, const Schedule& schedule,
         const Request& request, std::span<GemmParams> problems, Stream stream) {
  const auto is_empty = [](const GemmParams& p) { return !p.m || !p.n || !p.matrices(); };
  problems = problems.first(std::ranges::remove_if(problems, is_empty).begin() - problems.begin());
  if (problems.empty()) return;
  for (GemmParams& problem : problems) {
    mark_aligned_rows(problem);
    if (problem.k == 0) problem.block_scale_a = problem.block_scale_b = {};
  }
  check_work(device, kernel, problems);
  device.prepare(*kernel.kernel);
  if (kernel.style == Style::cpu) return run_on_cpu(device, kernel, problems, schedule);
  Planner planner(device, machine, kernel, schedule, request, stream);
  if (problems.size() > 1) return planner.run_list(problems);
  planner.run_one(problems.front());
}

}  // namespace ckt::gemm_detail
