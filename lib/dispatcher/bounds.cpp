#include "bounds.hpp"

#include <algorithm>
#include <numbers>

namespace ckt::dispatcher::detail {

Rounding rounding_of(DType dtype) {
  if (dtype == DType::fp32) return {0x1p-24, 0x1p-150, 0x1p128 - 0x1p103};
  if (dtype == DType::fp16) return {0x1p-11, 0x1p-25, 0x1p16 - 0x1p4};
  if (dtype == DType::bf16) return {0x1p-8, 0x1p-134, 0x1p128 - 0x1p119};
  if (dtype == DType::int32) return {0, 0.5, 0};
  return {0, 0x1p-150, INFINITY};  // A cache of fp8, whose expected values are rounded already.
}

Shares::Shares(int64_t depth, bool allow_tf32, Activation activation, double roundings)
    // No activation is steeper than hardswish, and each is good to a few of fp32's last places.
    : slope(activation == Activation::none ? 1 : 1.5),
      of_terms(slope * ((roundings + 4 * std::sqrt(depth)) * kFp32Roundoff + allow_tf32 * 0x1p-10)),
      of_value(activation == Activation::none ? 0 : 8 * kFp32Roundoff) {}

double narrow_sums_floor(const std::string& arch, DType dtype) {
  return arch != "sm_90a" ? 0 : dtype == DType::fp8 ? 0x1p-6 : dtype == DType::bf8 ? 0x1p-14 : 0;
}

double narrow_sums_loss(const double* x, const double* y, int64_t depth, double floor_x,
                        double floor_y) {
  constexpr int kStep = 32, kRun = 128;
  double lost = 0, running = 0;
  for (int64_t start = 0; start < depth; start += kStep) {
    if (start % kRun == 0) running = 0;
    double largest_x = floor_x, largest_y = floor_y, sum = 0;
    for (int64_t i = start; i < smaller(start + kStep, depth); ++i) {
      largest_x = larger(largest_x, std::abs(x[i]));
      largest_y = larger(largest_y, std::abs(y[i]));
      sum += x[i] * y[i];
    }
    lost += (kStep + 1) * larger(std::abs(running), largest_x * largest_y);
    running += sum;
    lost += std::abs(running);
  }
  return kHopperCut * lost;
}

double activated(double x, Activation activation, double low, double high) {
  using namespace std::numbers;
  const auto sigmoid = [](double t) { return 1 / (1 + std::exp(-t)); };
  switch (activation) {
    case Activation::relu:
      return x < 0 ? 0 : x;
    case Activation::gelu:
      return x * std::erfc(-x / sqrt2) / 2;
    case Activation::gelu_tanh:
      return x * sigmoid(2 * sqrt2 * inv_sqrtpi * (x + 0.044715 * x * x * x));
    case Activation::silu:
      return x * sigmoid(x);
    case Activation::sigmoid:
      return sigmoid(x);
    case Activation::tanh:
      return std::tanh(x);
    case Activation::hardswish:
      return x * std::clamp(x + 3, 0.0, 6.0) / 6;
    case Activation::clamp:
      return std::clamp(x, low, high);
    case Activation::none:
      break;
  }
  return x;
}

}  // namespace ckt::dispatcher::detail
