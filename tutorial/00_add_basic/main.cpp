#include "../host/runner.hpp"
#include "kernel.hpp"

using namespace tutorial;

static bool run(int argc, char** argv) {
  const Arguments arguments(argc, argv, {"m", "v", "prec"});
  arguments.require_count({0});
  arguments.require("prec", "fp16");
  const bool verifies = arguments.number("v", 1, 0, 1);
  Runner runner(arguments);
  const int m = arguments.number("m", runner.simulates() ? 65536 : 41943040, 1, kMaxSize);

  const double blocks = ceil_div(m, AddBasic::kThreads);
  runner.plan({"add_basic", AddBasic::kShape}, {blocks, 1.0 * m, 3.0 * m * sizeof(Half)});

  Matrix a(1, 1, m), b(1, 1, m), c(1, 1, m);
  a.fill_with_reals(5, 1);
  b.fill_with_reals(5, 2);
  runner.run(AddBasic::Params{runner.input("a", a).data, runner.input("b", b).data,
                              runner.output("c", c).data, m});
  if (!verifies) return true;

  Verdict verdict;
  for (int i = 0; i < m; ++i) {
    verdict.compare(0, i, c.at(0, i), rounded_to_half(a.at(0, i) + b.at(0, i)));
  }
  return verdict.report();
}

int main(int argc, char** argv) {
  return exit_status(argc, argv, "[-m=SIZE] [-v=1] [-prec=fp16]", run);
}
