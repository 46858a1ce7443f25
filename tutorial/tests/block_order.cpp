// Runs single blocks of the compiled kernels, and sees which tile each writes.
#include <cstdio>

#include "../02_gemm/kernel.hpp"
#include "../04_flash_attention_fwd/kernel.hpp"
#include "../host/runner.hpp"
#include "ckt/host/simulator.hpp"

using namespace tutorial;

namespace {

constexpr int kTile = 128;

struct Case {
  uint32_t block;
  int row, column;
};

bool wrote_only(const Matrix& result, Case expected) {
  Verdict verdict;
  for (int row = 0; row < result.batch * result.rows; row += kTile) {
    for (int column = 0; column < result.columns; column += kTile) {
      const bool is_expected = row == expected.row * kTile && column == expected.column * kTile;
      verdict.compare(row, column, !__builtin_isnan(result.at(row, column)), is_expected);
    }
  }
  return verdict.report();
}

Matrix input(int batch, int rows, int columns) {
  Matrix matrix(batch, rows, columns);
  matrix.fill_with_integers(1, 1);
  return matrix;
}

// 9 x 5 tiles.
bool gemm(const Arguments& arguments, const char* name, Case expected) {
  Runner runner(arguments);
  simulate_only({expected.block});
  runner.plan({name, Gemm<KernelH>::kShape}, {45, 0, 0});
  Matrix a = input(1, 9 * kTile, 8), b = input(1, 5 * kTile, 8), c(1, a.rows, b.rows);
  runner.run(BasicGemmParams{runner.input("a", a), runner.input("b", b), runner.output("c", c),
                             TileGrid::of(9, 5)});
  return wrote_only(c, expected);
}

// 8 heads of 2 tiles.
bool attention(const Arguments& arguments, const char* name, Case expected) {
  Runner runner(arguments);
  simulate_only({expected.block});
  runner.plan({name, Attention<kTile, true, true, true>::kShape}, {16, 0, 0});
  Matrix q = input(8, 2 * kTile, 8), k = input(8, 8, 8), o(8, 2 * kTile, 8);
  runner.run(BasicAttentionParams{runner.input("q", q), runner.input("k", k), runner.input("v", k),
                                  runner.output("o", o), 2, TileGrid::of(16, 1)});
  return wrote_only(o, expected);
}

bool run(int argc, char** argv) {
  const Arguments arguments(argc, argv, {});
  bool passed = true;
  // Blocks 0, 8, 16 and 32 go to one die.
  for (const Case each : {Case{8, 1, 3}, {16, 3, 1}, {32, 6, 2}}) {
    passed &= gemm(arguments, "gemm_G", each);
  }
  for (const Case each : {Case{8, 1, 0}, {16, 2, 0}, {32, 0, 1}, {1, 2, 1}}) {
    passed &= gemm(arguments, "gemm_H", each);
  }
  passed &= attention(arguments, "attention_opt_qk_swizzle", {8, 8, 0});
  passed &= attention(arguments, "attention_opt_qk_swizzle_cache_aware", {8, 1, 0});
  return passed;
}

}  // namespace

int main(int argc, char** argv) { return exit_status(argc, argv, "", run); }
