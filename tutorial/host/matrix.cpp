#include "matrix.hpp"

#include <cinttypes>
#include <cstdio>

#include "ckt/cpu/thread_pool.hpp"

namespace tutorial {
namespace {

// SplitMix64. It has no state, so that threads can fill rows in any order.
double uniform(uint64_t seed, uint64_t index) {
  uint64_t bits = ((seed << 48) + index + 1) * 0x9e3779b97f4a7c15u;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
  return static_cast<double>((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

template <class ValueAt>
void fill(Matrix& matrix, ValueAt value_at) {
  ckt::cpu::parallel_for(int64_t{matrix.batch} * matrix.rows, [&](int64_t row) {
    const int64_t first = row * matrix.pitch;
    for (int64_t index = first; index < first + matrix.columns; ++index) {
      matrix.elements[index] = ckt::round_to_half(static_cast<float>(value_at(index)));
    }
  });
}

}  // namespace

Matrix::Matrix(int batch, int rows, int columns)
    : batch(batch),
      rows(rows),
      columns(columns),
      pitch(ckt::round_up(columns, ckt::kVectorBytes / sizeof(ckt::Half))),
      elements(int64_t{batch} * rows * pitch) {
  fill(*this, [](int64_t) { return __builtin_nanf(""); });
}

void Matrix::fill_with_integers(int limit, uint64_t seed) {
  fill(*this, [&](int64_t index) {
    return static_cast<int>(uniform(seed, index) * (2 * limit + 1)) - limit;
  });
}

void Matrix::fill_with_reals(float limit, uint64_t seed) {
  fill(*this, [&](int64_t index) { return (2 * uniform(seed, index) - 1) * limit; });
}

std::vector<float> Matrix::as_floats(int index) const {
  std::vector<float> values(int64_t{rows} * pitch);
  const ckt::Half* first = &elements[index * values.size()];
  for (size_t i = 0; i < values.size(); ++i) values[i] = ckt::widen(first[i]);
  return values;
}

double dot(const float* x, const float* y, int count) {
  // Separate sums, which the compiler can keep in vector registers.
  constexpr int kSums = 8;
  double sums[kSums] = {};
  for (; count >= kSums; count -= kSums, x += kSums, y += kSums) {
    for (int i = 0; i < kSums; ++i) sums[i] += double{x[i]} * y[i];
  }
  double total = 0;
  for (int i = 0; i < count; ++i) total += double{x[i]} * y[i];
  for (const double sum : sums) total += sum;
  return total;
}

void Verdict::compare(int64_t row, int column, double found, double expected, double tolerance) {
  constexpr int kShown = 5;
  // NaN passes neither test.
  if (found == expected || __builtin_fabs(found - expected) <= tolerance) return;
  if (__atomic_fetch_add(&wrong_, 1, __ATOMIC_RELAXED) < kShown) {
    std::printf("row %" PRId64 ", column %d is %.9g, but should be %.9g, within %.3g\n", row,
                column, found, expected, tolerance);
  }
}

bool Verdict::report() const {
  if (wrong_ > 0) std::printf("%" PRId64 " elements are wrong\n", wrong_);
  std::printf("valid:%s\n", wrong_ == 0 ? "y" : "n");
  return wrong_ == 0;
}

}  // namespace tutorial
