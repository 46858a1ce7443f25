#include <algorithm>

#include "../access.hpp"
#include "../bounds.hpp"
#include "../elements.hpp"
#include "call.hpp"
#include "ckt/host/measure.hpp"

namespace ckt::dispatcher::detail {
namespace {

Shares gemm_shares(const Gemm& gemm, const GemmParams& p) {
  // A scale's product is rounded too.
  const double roundings = 4.0 + gemm.d.size() + 2 * (!!gemm.scale_a + !!gemm.scale_b);
  // Integers' sums are not rounded, unless block scales make them floats.
  const bool is_exact = p.a.dtype == DType::int8 && !p.has_block_scales();
  Shares shares(is_exact ? 0 : p.k, gemm.allow_tf32 && p.a.dtype == DType::fp32, gemm.activation,
                roundings);
  if (gemm.out.dtype() == DType::int32) {  // The rest is fp64 then.
    shares.of_terms = 2 * roundings * 0x1p-53;
    shares.of_value = 0;
  }
  return shares;
}

// The rows of a, or the columns of b, and the factor of each kScaleBlock of their depth.
struct ScaledLines {
  double scale(int64_t outer, int64_t inner, int64_t line, int64_t block) const {
    return scales ? scales(outer, inner, line >> shift, block) : 1;
  }

  Values values;
  Values scales;
  int shift;
  double floor;
};

Tensor with_depth_last(const Tensor& of_b) { return of_b.rank() < 2 ? of_b : of_b.transposed(); }

}  // namespace

std::vector<Expected> GemmCall::expect_on_host() const {
  const GemmParams& p = params_;
  const std::string& arch = arguments.device().arch();
  const ScaledLines a{Values(given_.a), Values(given_.scale_a), 0,
                      narrow_sums_floor(arch, p.a.dtype)};
  const ScaledLines b{Values(given_.b.transposed()), Values(with_depth_last(given_.scale_b)),
                      p.block_scale_b.data ? 7 : 0, narrow_sums_floor(arch, p.b.dtype)};
  const Values bias(given_.bias), c(p.epilogue.c.data ? given_.c : Tensor());
  const std::vector<Values> d(given_.d.begin(), given_.d.end());
  const Shares shares = gemm_shares(given_, p);

  const auto element = [&](int64_t outer, int64_t inner, int64_t row, int64_t column) {
    const double *x = a.values.row(outer, inner, row), *y = b.values.row(outer, inner, column);
    double value = 0, size = 0, lost = 0;
    for (int64_t start = 0; start < p.k; start += kScaleBlock) {
      const int64_t depth = smaller<int64_t>(kScaleBlock, p.k - start), block = start / kScaleBlock;
      double sum = 0, sizes = 0;
      for (int64_t i = start; i < start + depth; ++i) {
        sum += x[i] * y[i];
        sizes += std::abs(x[i] * y[i]);
      }
      const double factor =
          given_.alpha * a.scale(outer, inner, row, block) * b.scale(outer, inner, column, block);
      value += factor * sum;
      size += std::abs(factor) * sizes;
      if (a.floor == 0) continue;
      lost += std::abs(factor) * narrow_sums_loss(x + start, y + start, depth, a.floor, b.floor);
    }
    const auto apply = [&](const Values& term, double factor, bool multiplies) {
      const double entry = factor * term(outer, inner, row, column);
      value = multiplies ? value * entry : value + entry;
      size = multiplies ? size * std::abs(entry) : size + std::abs(entry);
      if (multiplies) lost *= std::abs(entry);
    };
    if (bias) apply(bias, 1, false);
    if (c) apply(c, given_.beta, false);
    for (const Values& term : d) apply(term, 1, given_.d_op == DOp::multiply);
    value = activated(value, given_.activation, given_.clamp_low, given_.clamp_high);
    return Expectation{
        value, shares.of_terms * size + shares.of_value * std::abs(value) + shares.slope * lost};
  };

  std::vector<Expected> results = {{"out", given_.out}};
  std::vector<Expectation>& all = results.front().on_host;
  all.reserve(given_.out.elements());
  const int64_t inners = size_from_end(given_.out, 3);
  for (int64_t matrix = 0; matrix < p.matrices(); ++matrix) {
    for (int64_t i = 0; i < p.m * p.n; ++i) {
      all.push_back(element(matrix / inners, matrix % inners, i / p.n, i % p.n));
    }
  }
  return results;
}

std::vector<Expected> GemmCall::expect_on_device() const {
  const GemmParams& p = params_;
  const Device device = arguments.device();
  if (!device.is_gpu() && !device.is_simulator()) {
    throw UnsupportedError("a reference on the device needs a GPU or the simulator, not the CPU");
  }
  if (given_.out.rank() > 3) {
    throw UnsupportedError("a reference on the device takes at most one batch dimension");
  }
  const auto plain = [&](const Tensor& tensor, int64_t rows, int64_t columns) {
    return PlainArray{
        tensor.elements() > 0 ? tensor.data() : nullptr,
        tensor.dtype(),
        {p.matrices(), rows, columns},
        {stride_from_end(tensor, 3), stride_from_end(tensor, 2), stride_from_end(tensor, 1)}};
  };
  const auto operand = [&](const Tensor& values, const Tensor& scales, int shift) {
    const int64_t lines = values.size(-2);
    return PlainOperand{plain(values, lines, p.k),
                        plain(scales, ceil_div(lines, 1 << shift), ceil_div(p.k, kScaleBlock)),
                        shift, narrow_sums_floor(device.arch(), values.dtype())};
  };
  const Tensor memory(device, DType::int8, {given_.out.elements(), sizeof(Expectation)});
  const Shares shares = gemm_shares(given_, p);
  ExpectParams params;
  params.a = operand(given_.a, given_.scale_a, 0);
  params.b =
      operand(given_.b.transposed(), with_depth_last(given_.scale_b), p.block_scale_b.data ? 7 : 0);
  params.alpha = given_.alpha;
  const auto add_term = [&](const Tensor& term, double factor, bool multiplies) {
    params.terms[params.term_count++] = {plain(term, p.m, p.n), factor, multiplies};
  };
  if (given_.bias) add_term(given_.bias, 1, false);
  if (p.epilogue.c.data) add_term(given_.c, given_.beta, false);
  for (const Tensor& term : given_.d) add_term(term, 1, given_.d_op == DOp::multiply);
  params.activation = given_.activation;
  params.low = given_.clamp_low;
  params.high = given_.clamp_high;
  params.share_of_terms = shares.of_terms;
  params.share_of_value = shares.of_value;
  params.share_of_narrow_sums = params.a.smallest_normal > 0 ? shares.slope * kHopperCut : 0;
  params.expectations = static_cast<Expectation*>(memory.data());
  expect(Access::native(device), params, nullptr);
  device.synchronize();
  return {{"out", given_.out, {}, memory}};
}

}  // namespace ckt::dispatcher::detail
