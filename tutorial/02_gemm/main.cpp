#include "../host/runner.hpp"
#include "ckt/cpu/thread_pool.hpp"
#include "kernel.hpp"

using namespace tutorial;

// The build writes this, for the letter that -Dkernel names.
extern const BuiltKernel kChosenKernel;

// Small integers have exact sums in any order, so the result must be equal.
static bool verify(const Matrix& a, const Matrix& b, const Matrix& c) {
  const std::vector<float> x = a.as_floats(), y = b.as_floats();
  Verdict verdict;
  cpu::parallel_for(c.rows, [&](int64_t m) {
    for (int64_t n = 0; n < c.columns; ++n) {
      const double sum = dot(&x[m * a.pitch], &y[n * b.pitch], a.columns);
      verdict.compare(m, n, c.at(m, n), rounded_to_half(sum));
    }
  });
  return verdict.report();
}

static bool run(int argc, char** argv) {
  const Arguments arguments(argc, argv, {});
  arguments.require_count({0, 1, 4});
  Runner runner(arguments);
  const bool verifies = arguments.number_at(0, "verify", 0, 0, 1);
  const int m = arguments.number_at(1, "M", runner.simulates() ? 512 : 3328, 1, kMaxSize);
  const int n = arguments.number_at(2, "N", runner.simulates() ? 256 : 4096, 1, kMaxSize);
  const int k = arguments.number_at(3, "K", runner.simulates() ? 256 : 4096, 1, kMaxPitch);

  const BlockShape& shape = kChosenKernel.shape;
  const int down = ceil_div(m, shape.tile_rows), across = ceil_div(n, shape.tile_columns);
  const double blocks = 1.0 * down * across;
  runner.plan(kChosenKernel, {.blocks = blocks,
                              .flops = 2.0 * m * n * k,
                              .bytes = (1.0 * m * k + 1.0 * n * k + 1.0 * m * n) * sizeof(Half),
                              .flops_of_whole_tiles = 2 * blocks * shape.tile_rows *
                                                      shape.tile_columns * round_up(k, 64)});

  Matrix a(1, m, k), b(1, n, k), c(1, m, n);
  a.fill_with_integers(5, 1);
  b.fill_with_integers(5, 2);
  runner.run(BasicGemmParams{runner.input("a", a), runner.input("b", b), runner.output("c", c),
                             TileGrid::of(down, across)});
  return !verifies || verify(a, b, c);
}

int main(int argc, char** argv) { return exit_status(argc, argv, "[verify [M N K]]", run); }
