// Matrices on the host: inputs, and what checks a result.
#pragma once

#include <cstdint>
#include <vector>

#include "ckt/core/numbers.hpp"

namespace tutorial {

// A batch of fp16 matrices, whose rows are padded with zeros to whole vectors.
struct Matrix {
  // Every element starts as NaN, so one that no kernel writes cannot pass for right.
  Matrix(int batch, int rows, int columns);

  void fill_with_integers(int limit, uint64_t seed);  // From -limit to limit.
  void fill_with_reals(float limit, uint64_t seed);

  // Rows are counted through the whole batch.
  float at(int64_t row, int column) const { return ckt::widen(elements[row * pitch + column]); }
  // One matrix of the batch, with the same pitch.
  std::vector<float> as_floats(int index = 0) const;

  int batch, rows, columns, pitch;
  std::vector<ckt::Half> elements;
};

inline float rounded_to_half(double value) {
  return ckt::widen(ckt::round_to_half(static_cast<float>(value)));
}

// Summed in float64.
double dot(const float* x, const float* y, int count);

// Counts wrong elements, from any number of threads.
class Verdict {
 public:
  void compare(int64_t row, int column, double found, double expected, double tolerance = 0);
  // Prints whether all were right.
  bool report() const;

 private:
  int64_t wrong_ = 0;
};

}  // namespace tutorial
