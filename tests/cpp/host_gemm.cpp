// The families as a C++ program uses them, with no Python.
#include <vector>

#include "check.hpp"
#include "ckt/host/add.hpp"
#include "ckt/host/errors.hpp"
#include "ckt/host/gemm.hpp"

using namespace ckt;

namespace {

GemmParams row_major(int64_t m, int64_t n, int64_t k, float* a, float* b, float* out) {
  GemmParams problem{m, n, k, {a, k, 1}, {b, n, 1}, {}};
  problem.epilogue.out = {out, n, 1};
  return problem;
}

}  // namespace

TEST(gemm_runs_the_kernel_that_select_names) {
  std::vector<float> a{1, 2, 3, 4, 5, 6}, b{1, 0, 0, 1, 1, -1}, out(4);
  GemmParams problem = row_major(2, 2, 3, a.data(), b.data(), out.data());
  problem.epilogue.activation = Activation::relu;
  gemm(cpu_device(), problem, nullptr);
  CHECK(out == std::vector<float>{4, 0, 10, 0});
  CHECK(last_kernel() == &select_gemm(target("cpu"), 0, problem, false));
}

TEST(every_target_ranks_its_kernels_without_a_device) {
  const GemmParams problem = row_major(1024, 1024, 1024, nullptr, nullptr, nullptr);
  for (const Target& known : targets()) {
    const std::vector<GemmVerdict> verdicts = rank_gemm(known, 0, problem, false);
    CHECK(verdicts.front().kernel == &select_gemm(known, 0, problem, false));
    CHECK(verdicts.front().refusal.empty() && !verdicts.back().refusal.empty());
    CHECK(verdicts.front().kernel->code.empty() == (!known.built || known.name == "cpu"));
  }
}

TEST(a_kernel_of_another_target_is_refused) {
  float value = 3;
  const GemmParams problem = row_major(1, 1, 1, &value, &value, &value);
  const Kernel& kernel = select_gemm(target("gfx942"), 0, problem, false);
  CHECK_THROWS(UnsupportedError, "it is for gfx942",
               gemm(cpu_device(), problem, nullptr, {.kernel = &kernel}));
  CHECK(value == 3);
}

TEST(add_broadcasts) {
  std::vector<float> matrix{1, 2, 3, 4}, row{10, 20}, sum(4);
  const int64_t shape[] = {2, 2};
  StridedArray x, y, out;
  x.data = matrix.data();
  y.data = row.data();
  out.data = sum.data();
  x.set_row_major(shape);
  out.set_row_major(shape);
  y.set_row_major(std::span(shape).first(1));
  y.broadcast_to(shape);
  add(cpu_device(), x, y, out, nullptr);
  CHECK(sum == std::vector<float>{11, 22, 13, 24});
}
