// The program of this lesson and the next. They differ only in choose_kernel.
#include <cmath>

#include "../host/runner.hpp"
#include "ckt/cpu/thread_pool.hpp"
#include "kernel.hpp"

using namespace tutorial;

// The build writes this.
BuiltKernel choose_kernel(int queries, int keys);

static constexpr int kLargestInput = 3;

static void fill(Matrix& matrix, int method, int seed) {
  if (method == 2) return matrix.fill_with_reals(kLargestInput, seed);
  matrix.fill_with_integers(method == 0 ? 0 : method == 1 ? kLargestInput : 2, seed);
}

// How far an output may be from float64's. It is a weighted mean of V's values.
static double tolerance(const float* query, int head_size, int keys, bool has_exact_scores) {
  const auto error_of_sum = [](int terms) { return (4 * std::sqrt(terms) + 16) * 0x1p-24; };
  double magnitude = 0;
  for (int d = 0; d < head_size; ++d) magnitude += std::fabs(query[d]) * kLargestInput;
  const double of_scores = has_exact_scores ? 0 : error_of_sum(head_size) * magnitude;
  // The weights are rounded to fp16, and so is the output.
  return (2 * of_scores + 2 * error_of_sum(keys) + 2 * 0x1p-11) * kLargestInput;
}

// A thread holds one row of scores at a time.
static bool verify(const Matrix& q, const Matrix& k, const Matrix& v, const Matrix& o,
                   bool has_exact_scores) {
  Verdict verdict;
  for (int batch = 0; batch < q.batch; ++batch) {
    const auto queries = q.as_floats(batch), keys = k.as_floats(batch), values = v.as_floats(batch);
    cpu::parallel_for(q.rows, [&](int64_t m) {
      const float* query = &queries[m * q.pitch];
      std::vector<double> scores(k.rows);
      double maximum = -INFINITY, sum = 0;
      for (int64_t n = 0; n < k.rows; ++n) {
        scores[n] = dot(query, &keys[n * k.pitch], q.columns);
        maximum = larger(maximum, scores[n]);
      }
      std::vector<float> weights(k.rows);
      for (int n = 0; n < k.rows; ++n) {
        // Weights that small would be subnormal, and slow to multiply.
        weights[n] = scores[n] - maximum < -80 ? 0 : std::exp(scores[n] - maximum);
        sum += weights[n];
      }
      const double allowed = tolerance(query, q.columns, k.rows, has_exact_scores);
      const int64_t row = int64_t{batch} * q.rows + m;
      for (int64_t j = 0; j < o.columns; ++j) {
        const double expected = dot(weights.data(), &values[j * v.pitch], k.rows) / sum;
        verdict.compare(row, j, o.at(row, j), expected, allowed);
      }
    });
  }
  return verdict.report();
}

static bool run(int argc, char** argv) {
  const Arguments arguments(argc, argv, {});
  arguments.require_count({0, 2, 7});
  Runner runner(arguments);
  const bool simulates = runner.simulates();
  const int method = arguments.number_at(0, "init_method", 1, 0, kMaxSize);
  const bool verifies = arguments.number_at(1, "verification", 0, 0, 1);
  const int batch = arguments.number_at(2, "Batch", simulates ? 2 : 64, 1, kMaxSize);
  const int m0 = arguments.number_at(3, "M0", simulates ? 256 : 4096, 1, kMaxSize);
  const int n0 = arguments.number_at(4, "N0", simulates ? 256 : 4096, 1, kMaxPitch);
  const int k0 = arguments.number_at(5, "K0", 128, 1, kMaxHeadSize);
  const int n1 = arguments.number_at(6, "N1", 128, 1, kMaxSize);

  const BuiltKernel kernel = choose_kernel(m0, n0);
  const int down = ceil_div(m0, kernel.shape.tile_rows), across = ceil_div(n1, kTileOutputs);
  const double blocks = 1.0 * batch * down * across;
  runner.plan(kernel,
              {.blocks = blocks,
               .flops = 2.0 * batch * m0 * n0 * (k0 + n1),
               .bytes = 1.0 * batch * (m0 + n0) * (k0 + n1) * sizeof(Half),
               .flops_of_whole_tiles = 2 * blocks * kernel.shape.tile_rows *
                                       round_up(n0, kTileKeys) * (kMaxHeadSize + kTileOutputs)});

  Matrix q(batch, m0, k0), k(batch, n0, k0), v(batch, n1, n0), o(batch, m0, n1);
  fill(q, method, 1);
  fill(k, method, 2);
  fill(v, method, 3);
  runner.run(BasicAttentionParams{runner.input("q", q), runner.input("k", k), runner.input("v", v),
                                  runner.output("o", o), down, TileGrid::of(batch * down, across)});
  return !verifies || verify(q, k, v, o, method != 2);
}

int main(int argc, char** argv) {
  return exit_status(argc, argv,
                     "[init_method verification [Batch M0 N0 K0 N1]]\n"
                     "  init_method: 0 zeros, 1 integers to 3, 2 reals to 3, other integers to 2",
                     run);
}
