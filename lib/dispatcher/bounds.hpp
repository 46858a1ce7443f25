// How far a right result may lie from float64. These follow the Python package's _validation.py.
#pragma once

#include <cmath>
#include <string>

#include "ckt/core/measure_params.hpp"

namespace ckt::dispatcher::detail {

inline constexpr double kFp32Roundoff = 0x1p-24;
// Hopper sums 32 products of 8-bit floats and the running sum at a time. It cuts each of them, and
// then their sum, 13 bits below the largest. The running sum moves into fp32 every 128 products.
inline constexpr double kHopperCut = 0x1p-13;

// Half a unit in the last place, and where the type overflows.
Rounding rounding_of(DType dtype);

// An element's slack is these shares of its terms' magnitudes, and of its own.
struct Shares {
  // For an fp32 sum of `depth` products, whose roundings add up like a random walk.
  Shares(int64_t depth, bool allow_tf32, Activation activation, double roundings = 4);

  double slope;  // The most by which the activation multiplies an error.
  double of_terms;
  double of_value;
};

// Whether the device sums products of this type as Hopper does. Zero, or the type's least normal
// number, by which subnormal ones are lined up.
double narrow_sums_floor(const std::string& arch, DType dtype);
// The most that such sums lose of a dot product.
double narrow_sums_loss(const double* x, const double* y, int64_t depth, double floor_x,
                        double floor_y);

double activated(double value, Activation activation, double low, double high);

}  // namespace ckt::dispatcher::detail
