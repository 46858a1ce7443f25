#include "../host/runner.hpp"
#include "kernel.hpp"

using namespace tutorial;

static bool run(int argc, char** argv) {
  const Arguments arguments(argc, argv, {"m", "n", "v", "prec"});
  arguments.require_count({0});
  arguments.require("prec", "fp16");
  const bool verifies = arguments.number("v", 1, 0, 1);
  Runner runner(arguments);
  const int m = arguments.number("m", runner.simulates() ? 128 : 10240, 1, kMaxSize);
  const int n = arguments.number("n", runner.simulates() ? 512 : 4096, 1, kMaxPitch);

  const int down = ceil_div(m, Add::kRows), across = ceil_div(n, Add::kColumns);
  runner.plan({"add", Add::kShape}, {1.0 * down * across, 1.0 * m * n, 3.0 * m * n * sizeof(Half)});

  Matrix a(1, m, n), b(1, m, n), c(1, m, n);
  a.fill_with_reals(5, 1);
  b.fill_with_reals(5, 2);
  runner.run(Add::Params{runner.input("a", a), runner.input("b", b), runner.output("c", c),
                         TileGrid::of(down, across)});
  if (!verifies) return true;

  Verdict verdict;
  for (int i = 0; i < m; ++i) {
    for (int j = 0; j < n; ++j) {
      verdict.compare(i, j, c.at(i, j), rounded_to_half(a.at(i, j) + b.at(i, j)));
    }
  }
  return verdict.report();
}

int main(int argc, char** argv) {
  return exit_status(argc, argv, "[-m=ROWS] [-n=COLUMNS] [-v=1] [-prec=fp16]", run);
}
