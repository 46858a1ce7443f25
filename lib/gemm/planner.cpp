// Turns a choice of kernel into launches.
#include <optional>

#include "ckt/core/elementwise_params.hpp"
#include "ckt/host/errors.hpp"
#include "ckt/host/grids.hpp"
#include "ckt/host/scoped.hpp"
#include "ckt/host/strided_array.hpp"
#include "ckt/map/gemm_plan.hpp"
#include "selector.hpp"

namespace ckt::gemm_detail {
namespace {

// The tiles in flight form a block about this many rows high, which L2 holds with its columns.
constexpr int kBandRows = 2048;
constexpr int kBandTilesPerDie = 8;

Extent extent_of(const char* name, const Lines& lines, bool writable = false) {
  return {name,
          lines.data,
          lines.element_bytes,
          writable,
          2,
          {lines.count, lines.length},
          {lines.pitch, lines.step}};
}

class Planner {
 public:
  Planner(Device& device, const Selector& selector, const Choice& choice, Stream stream)
      : device_(device),
        selector_(selector),
        kernel_(*choice.candidate),
        fit_(choice.fit),
        problem_(choice.problem),
        stream_(stream),
        a_(Lines::of_a(problem_, kernel_.order_a)),
        b_(Lines::of_b(problem_, kernel_.order_b)) {}

  void run() {
    mark_aligned_rows(problem_);
    check_work();
    device_.prepare(*kernel_.kernel);
    if (kernel_.style == Style::cpu) {
      return device_.launch(*kernel_.kernel, {1, &problem_, sizeof(problem_), stream_, {}});
    }

    std::optional<Workspace> copy_of_a, copy_of_b;
    if (fit_.repacks_a) repack(a_, problem_.a, kernel_.order_a, copy_of_a);
    if (fit_.repacks_b) repack(b_, problem_.b, kernel_.order_b, copy_of_b);
    if (kernel_.style == Style::tma) {
      launch_tma();
    } else {
      launch_wave();
    }
  }

 private:
  // The simulator's time goes with whole tiles, not with the problem inside them.
  void check_work() const {
    const double tiles = 1.0 * kernel_.tile_rows(problem_) * kernel_.tile_columns(problem_);
    const double depth = 1.0 * round_up(problem_.k, kernel_.tile_k);
    const double elements =
        (1.0 * problem_.m + problem_.n) * problem_.k + 1.0 * problem_.m * problem_.n;
    device_.check_work(2 * tiles * kernel_.tile_m * kernel_.tile_n * depth,
                       elements * size_of(kernel_.dtype));
  }

  // Copies an operand into aligned lines, and repoints `lines` and `matrix` at the copy.
  void repack(Lines& lines, MatrixRef& matrix, char order, std::optional<Workspace>& memory) {
    const Kernel& kernel = selector_.repack_kernel(kernel_.dtype);
    device_.prepare(kernel);
    const int64_t pitch = lines.padded_length();
    memory.emplace(device_, lines.count * pitch * lines.element_bytes, stream_);
    const Lines copy{memory->data(), lines.element_bytes, lines.count, pitch, pitch, 1};

    const int64_t vectors_per_row = pitch / lines.vector_length();
    RepackParams params{.source = lines.data,
                        .destination = memory->data(),
                        .columns = lines.length,
                        .row_stride = lines.pitch,
                        .column_stride = lines.step,
                        .vectors_per_row = vectors_per_row,
                        .vectors = lines.count * vectors_per_row};
    const Extent extents[] = {extent_of("operand", lines), extent_of("workspace", copy, true)};
    for_each_grid(ceil_div(params.vectors, kernel.threads), [&](int64_t first, uint32_t blocks) {
      params.first_vector = first * kernel.threads;
      device_.launch(kernel, {blocks, &params, sizeof(params), stream_, extents});
    });

    lines = copy;
    matrix.data = memory->data();
    matrix.row_stride = order == 'r' ? pitch : 1;
    matrix.column_stride = order == 'r' ? 1 : pitch;
  }

  map::GemmPlan plan() const {
    const int dies = selector_.machine().dies;
    const int band = dies > 1 ? kBandTilesPerDie : kBandRows / (kernel_.tile_m * kernel_.cluster_m);
    return {problem_, map::TileOrder::of(static_cast<uint32_t>(kernel_.tile_rows(problem_)),
                                         static_cast<uint32_t>(kernel_.tile_columns(problem_)),
                                         larger(band, 1), dies)};
  }

  Lines rows_of(const MatrixRef& matrix) const {
    return Lines::of(matrix, matrix.data ? problem_.m : 0, problem_.n, 'r');
  }

  void launch_wave() const {
    map::GemmPlan params = plan();
    const Epilogue& epilogue = problem_.epilogue;
    const Extent extents[] = {
        extent_of("a", a_), extent_of("b", b_), extent_of("out", rows_of(epilogue.out), true),
        extent_of("bias", rows_of(epilogue.bias)), extent_of("c", rows_of(epilogue.c))};
    for_each_grid(params.items(), [&](int64_t first, uint32_t blocks) {
      params.first_item = static_cast<uint32_t>(first);
      device_.launch(*kernel_.kernel, {blocks, &params, sizeof(params), stream_, extents});
    });
  }

  void encode(TensorMap& map, const Lines& lines, int box_lines) const {
    static_cast<Gpu&>(device_).encode_tensor_map(
        &map, {.data = lines.data,
               .element_bytes = lines.element_bytes,
               .round_to_tf32 = kernel_.tf32,
               .inner_size = static_cast<uint64_t>(lines.length),
               .outer_size = static_cast<uint64_t>(lines.count),
               .outer_stride_bytes = static_cast<uint64_t>(lines.pitch * lines.element_bytes),
               .inner_box = static_cast<uint32_t>(map::kTmaRowBytes / lines.element_bytes),
               .outer_box = static_cast<uint32_t>(box_lines)});
  }

  bool can_store_by_tma() const {
    const Epilogue& epilogue = problem_.epilogue;
    const Lines out = rows_of(epilogue.out);
    const auto suits = [&](const MatrixRef& addend) {
      return !addend.data || (addend.rows_are_aligned &&
                              (addend.dtype == kernel_.dtype || addend.dtype == DType::fp32));
    };
    // Stores that overlap would read back their own results as `c`.
    const bool rereads =
        epilogue.c.data == epilogue.out.data && kernel_.tile_n % map::kTmaStoreColumns != 0;
    return out.element_bytes == 2 && epilogue.out.dtype == kernel_.dtype && out.are_aligned() &&
           out.length % out.vector_length() == 0 && suits(epilogue.bias) && suits(epilogue.c) &&
           !rereads;
  }

  void launch_tma() const {
    map::TmaGemmPlan params{};
    params.plan = plan();
    encode(params.a, a_, kernel_.order_a == 'r' ? kernel_.tile_m : kernel_.tile_k);
    encode(params.b, b_,
           (kernel_.order_b == 'c' ? kernel_.tile_n : kernel_.tile_k) / kernel_.cluster_m);
    params.stores_by_tma = can_store_by_tma();
    if (params.stores_by_tma)
      encode(params.out, rows_of(problem_.epilogue.out), map::kTmaStoreRows);

    const uint32_t clusters = larger(selector_.machine().compute_units / kernel_.cluster_m, 1);
    const uint32_t blocks = smaller(params.plan.items(), clusters) * kernel_.cluster_m;
    device_.launch(*kernel_.kernel, {blocks, &params, sizeof(params), stream_, {}});
  }

  Device& device_;
  const Selector& selector_;
  const Candidate& kernel_;
  Fit fit_;
  GemmParams problem_;
  Stream stream_;
  Lines a_;
  Lines b_;
};

}  // namespace
}  // namespace ckt::gemm_detail

void ckt::gemm(Device& device, const GemmParams& problem, Stream stream,
               const GemmOptions& options) {
  using namespace gemm_detail;
  const Selector& selector = Selector::of(target_of(device), device.info().compute_units);
  const Choice choice = selector.choose(problem, options);
  if (logs_choices()) {
    log_choice(join("gemm ", problem.m, "x", problem.n, "x", problem.k, " ",
                    name_of(problem.a.dtype), " ", gemm_layout(problem)),
               *choice.candidate->kernel);
  }
  if (problem.m > 0 && problem.n > 0) Planner(device, selector, choice, stream).run();
  set_last_kernel(choice.candidate->kernel);
}
