#include "ckt/cpu/gemm_cost.hpp"

#include <algorithm>

#include "ckt/cpu/gemm_shape.hpp"
#include "ckt/cpu/support.hpp"

namespace ckt::cpu {
namespace {

// Costs are in cycles of a core that issues two vector multiply-adds in each.
constexpr double kCyclesPerSecond = 3.5e9;
constexpr double kMemoryBytesPerCycle = 8;
constexpr double kCachedBytes = 2 << 20;
constexpr double kLeastProductsOfThread = 2.5e5;

// A problem as a path takes it, perhaps transposed.
struct Shape {
  double m, n, words;
  double lanes, word_bytes;
  MatrixRef a, b;
  bool is_result_dense;

  double vectors_of(double count) const {
    return static_cast<double>(static_cast<int64_t>((count + lanes - 1) / lanes));
  }
  double memory_cycles() const { return (m + n) * words * word_bytes / kMemoryBytesPerCycle; }
  // A vector that is part empty takes a call and a loop to read or write.
  double ragged_cycles(double count) const { return vectors_of(count) * lanes == count ? 0 : 15; }
  double result_cycles() const {
    return m * (3 * vectors_of(n) + (is_result_dense ? ragged_cycles(n) : 1.5 * n));
  }

  // To copy one word, given the strides along and across the vectors that are written.
  double packing_cycles(int64_t along, int64_t across) const {
    return along == 1 ? 2 / lanes : (across == 1 ? 4 / lanes : 2);
  }
};

Shape shape_of(const GemmParams& problem, bool transposes, int lanes, int elements_per_word) {
  const MatrixRef& out = problem.epilogue.out;
  return {.m = static_cast<double>(transposes ? problem.n : problem.m),
          .n = static_cast<double>(transposes ? problem.m : problem.n),
          .words = static_cast<double>(problem.k) / elements_per_word,
          .lanes = static_cast<double>(lanes),
          .word_bytes = static_cast<double>(size_of(problem.a.dtype) * elements_per_word),
          .a = transposes ? transposed(problem.b) : problem.a,
          .b = transposes ? transposed(problem.a) : problem.b,
          .is_result_dense = (transposes ? out.row_stride : out.column_stride) == 1};
}

// Cycles for one word of depth. With one vector of columns, or few rows, loads and latency hold
// either microkernel back.
double vector_products(const Shape& shape) {
  return std::max(shape.m, 5.0) * std::max(shape.vectors_of(shape.n), 1.4) / 2;
}

double tile_products(const Shape& shape) {
  return 3 * std::max(shape.vectors_of(shape.m), 2.0) * std::max(shape.vectors_of(shape.n), 2.0);
}

double packed_cycles(const Shape& shape, double products) {
  const double packing = shape.m * shape.packing_cycles(shape.a.column_stride, shape.a.row_stride) +
                         shape.n * shape.packing_cycles(shape.b.column_stride, shape.b.row_stride);
  const double edges =
      shape.m * (8 + shape.ragged_cycles(shape.words) + 3 * shape.vectors_of(shape.n)) +
      shape.words * (4 + shape.ragged_cycles(shape.n));
  // A B that outgrows the cache is fetched in short runs, and little arithmetic hides the wait.
  const double b_bytes = shape.n * shape.words * shape.word_bytes;
  const double waiting = std::max(b_bytes - kCachedBytes, 0.0) / kMemoryBytesPerCycle / 2;
  return 550 + waiting + (products + packing) * shape.words + edges + shape.memory_cycles() +
         shape.result_cycles();
}

double direct_cycles(const Shape& shape, DirectForm form) {
  // Edges are met once for each group of rows that shares the registers.
  const double row =
      form == DirectForm::dot_products
          ? shape.n *
                (0.7 * shape.vectors_of(shape.words) + 4 + shape.ragged_cycles(shape.words) / 3)
          : shape.words *
                    (0.8 * shape.vectors_of(shape.n) + 0.5 + shape.ragged_cycles(shape.n) / 3) +
                3 * shape.vectors_of(shape.n);
  const double packing =
      shape.words * shape.packing_cycles(shape.a.column_stride, shape.a.row_stride);
  return 400 + shape.m * (row + packing) + shape.memory_cycles() + shape.result_cycles();
}

double cycles(const GemmParams& problem, bool packed, int lanes, int elements_per_word) {
  if (!packed) {
    const Shape shape =
        shape_of(problem, direct_path_transposes(problem), lanes, elements_per_word);
    const DirectForm form = direct_form(shape.b, std::max(problem.m, problem.n), problem.k);
    if (form != DirectForm::none) return direct_cycles(shape, form);
  }
  const Shape shape = shape_of(problem, packed_path_transposes(problem), lanes, elements_per_word);
  // A direct call that is handed to the packed path ranks just behind it.
  return (packed ? 1 : 1.001) * packed_cycles(shape, vector_products(shape));
}

double matrix_unit_cycles(const GemmParams& problem) {
  constexpr double kTileSetUpCycles = 400;
  const Shape shape = shape_of(problem, packed_path_transposes(problem), 16, 2);
  // However shallow K is, a whole tile of words is multiplied.
  const double padding = shape.vectors_of(shape.words) * shape.lanes - shape.words;
  const double products = tile_products(shape);
  return kTileSetUpCycles + packed_cycles(shape, products) + padding * products;
}

double cycles_of_set(std::string_view isa, bool packed, const GemmParams& problem) {
  if (isa == "amx_bf16") return matrix_unit_cycles(problem);
  if (isa == "avx512_bf16" && has_slow_bf16_pairs()) {
    return 1.5 * cycles_of_set("avx512", packed, problem);
  }
  // Each set is charged at least what the next wider one is: narrow vectors pad less, and would
  // otherwise win tiny problems on paper.
  double total = cycles(problem, packed, 16, problem.a.dtype == DType::bf16 ? 2 : 1);
  if (isa != "avx512_bf16") {
    const int own_lanes = isa == "avx512" ? 16 : (isa == "avx2" ? 8 : 4);
    for (int lanes = 16; lanes >= own_lanes; lanes /= 2) {
      total = std::max(1.01 * total, cycles(problem, packed, lanes, 1));
    }
  }
  return total;
}

}  // namespace

double gemm_seconds(std::string_view isa, bool packed, const GemmParams& problem, int threads) {
  const double products = static_cast<double>(problem.m + 4) * (problem.n + 4) * problem.k;
  const double busy_threads =
      std::max(1.0, std::min<double>(threads, products / kLeastProductsOfThread));
  return cycles_of_set(isa, packed, problem) / kCyclesPerSecond / busy_threads;
}

}  // namespace ckt::cpu
