#include <cmath>

#include "../host/runner.hpp"
#include "kernel.hpp"

using namespace tutorial;

static bool verify(const Matrix& x, const std::vector<float>& maxima,
                   const std::vector<float>& sums) {
  // Each of a lane's elements, and each merge after them, may cost its sum a few roundings.
  const double error = (16 + 4 * std::sqrt(x.columns / RowReduce::kThreads + 16)) * 0x1p-24;
  Verdict verdict;
  for (int row = 0; row < x.rows; ++row) {
    double maximum = -INFINITY, sum = 0;
    for (int j = 0; j < x.columns; ++j) maximum = larger<double>(maximum, x.at(row, j));
    for (int j = 0; j < x.columns; ++j) sum += std::exp(x.at(row, j) - maximum);
    verdict.compare(row, 0, maxima[row], maximum);
    verdict.compare(row, 1, sums[row], sum, error * sum);
  }
  return verdict.report();
}

static bool run(int argc, char** argv) {
  const Arguments arguments(argc, argv, {"m", "n", "v", "prec"});
  arguments.require_count({0});
  arguments.require("prec", "fp16");
  const bool verifies = arguments.number("v", 1, 0, 1);
  Runner runner(arguments);
  const int m = arguments.number("m", runner.simulates() ? 16 : 10240, 1, kMaxSize);
  const int n = arguments.number("n", 4096, 1, kMaxPitch);

  // A maximum, a difference, an exponential and a sum for each element.
  runner.plan({"row_reduce", RowReduce::kShape},
              {.blocks = 1.0 * m,
               .flops = 4.0 * m * n,
               .bytes = m * (1.0 * n * sizeof(Half) + 2 * sizeof(float)),
               .flops_of_whole_tiles = 4.0 * m * round_up(n, RowReduce::kColumns)});

  Matrix x(1, m, n);
  x.fill_with_reals(5, 1);
  std::vector<float> maxima(m, NAN), sums(m, NAN);
  runner.run(RowReduce::Params{runner.input("x", x), runner.output("maxima", maxima),
                               runner.output("sums", sums)});
  return !verifies || verify(x, maxima, sums);
}

int main(int argc, char** argv) {
  return exit_status(argc, argv, "[-m=ROWS] [-n=COLUMNS] [-v=1] [-prec=fp16]", run);
}
