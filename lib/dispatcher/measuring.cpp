#include <algorithm>
#include <chrono>
#include <numeric>

#include "access.hpp"
#include "bounds.hpp"
#include "call.hpp"
#include "ckt/host/stopwatch.hpp"

namespace ckt::dispatcher {
namespace {

using detail::Access;
using detail::Expected;

// The error, as a share of what the slack and one rounding allow.
double error_ratio(double got, Expectation expected, DType dtype) {
  double value = expected.value;
  if (dtype == DType::int32) {
    value = std::isnan(value) ? 0 : std::clamp<double>(value, INT32_MIN, INT32_MAX);
  }
  if (got == value || (std::isnan(got) && std::isnan(value))) return 0;
  const Rounding rounding = detail::rounding_of(dtype);
  if (std::isinf(got) && (got < 0 ? -value : value) + expected.slack >= rounding.overflow) return 0;
  const double ratio =
      std::abs(got - value) /
      (expected.slack + rounding.relative * (std::abs(value) + expected.slack) + rounding.absolute);
  return std::isnan(ratio) ? INFINITY : ratio;
}

Finding compare_on_host(const Expected& result) {
  const std::vector<double> got = result.tensor.values();
  Finding worst;
  for (size_t i = 0; i < got.size(); ++i) {
    const double ratio = error_ratio(got[i], result.on_host[i], result.tensor.dtype());
    worst.wrong += ratio > 1;
    if (ratio <= worst.ratio) continue;
    worst = {ratio, static_cast<int64_t>(i), got[i], result.on_host[i].value, worst.wrong};
  }
  return worst;
}

Finding compare_on_device(const Expected& result) {
  const Tensor& tensor = result.tensor;
  PlainArray plain{tensor.data(), tensor.dtype()};
  for (int d = 0; d < 3; ++d) {
    plain.sizes[d] = detail::size_from_end(tensor, 3 - d);
    plain.strides[d] = detail::stride_from_end(tensor, 3 - d);
  }
  return compare(Access::native(tensor.device()), plain,
                 static_cast<const Expectation*>(result.on_device.data()),
                 detail::rounding_of(tensor.dtype()), nullptr);
}

template <class Action>
double host_seconds(Action action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// The GPU is kept busy while the host queues the call, so that the span holds no wait for it.
double gpu_seconds(Stopwatch& stopwatch, const Stopwatch::LeadIn& lead_in, Gpu& gpu, Stream stream,
                   const std::function<void()>& call) {
  const auto outer = launch_observer();
  stopwatch.start(lead_in);
  try {
    stopwatch.cover(gpu, stream);
    call();
  } catch (...) {
    launch_observer() = outer;
    throw;
  }
  return stopwatch.stop().seconds;
}

}  // namespace

std::string Validation::text() const {
  if (checked == 0) return "PASS: there are no elements";
  return join(wrong ? join("FAIL: ", wrong, " of ", checked, " elements are wrong")
                    : join("PASS: ", checked, " elements"),
              "; the worst is ", tensor, "[", index, "], ", got, " for ", expected, ", at ",
              std::round(worst_ratio * 100) / 100, " of the allowed error");
}

Reference::Reference(const Operation& operation, On on) {
  const detail::Call& call = Access::call(operation);
  call.arguments.require_data();
  results_ = std::make_shared<std::vector<Expected>>(on == On::host ? call.expect_on_host()
                                                                    : call.expect_on_device());
  for (const Tensor& result : call.arguments.results()) {
    result.fill(result.dtype() == DType::int32 ? INT32_MAX / 3 * 2 : double{NAN});
  }
}

Validation Reference::check(Stream stream) const {
  Validation validation;
  for (const Expected& result : *results_) {
    result.tensor.device().synchronize(stream);
    const Finding found = result.on_device ? compare_on_device(result) : compare_on_host(result);
    const int64_t checked = validation.checked + result.tensor.elements();
    if (found.ratio > validation.worst_ratio || (validation.checked == 0 && checked > 0)) {
      validation = {0,           validation.wrong, found.ratio,   result.name,
                    found.index, found.got,        found.expected};
    }
    validation.checked = checked;
    validation.wrong += found.wrong;
  }
  return validation;
}

Timing benchmark(Device device, const std::function<void()>& call,
                 const BenchmarkOptions& options) {
  detail::require_range("warmup", options.warmup, 0, INT32_MAX);
  detail::require_range("repeat", options.repeat, 1, INT32_MAX);
  if (device.is_simulator()) {
    call();
    return {NAN, NAN, NAN, NAN};
  }
  ckt::Device& native = Access::native(device);
  // The first call loads kernels, so the least time is the usual one.
  double queueing = 100e-6;
  for (int i = 0; i < options.warmup; ++i) {
    const double seconds = host_seconds(call);
    queueing = i == 0 ? seconds : smaller(queueing, seconds);
  }
  CacheFlusher flusher;
  Stopwatch stopwatch;
  const Stopwatch::LeadIn lead_in{options.flush_cache ? &flusher : nullptr,
                                  smaller(2 * queueing + 20e-6, 0.01)};
  std::vector<double> times(options.repeat);
  for (double& milliseconds : times) {
    if (device.is_gpu() && options.timer == Timer::gpu) {
      milliseconds = 1e3 * gpu_seconds(stopwatch, lead_in, *as_gpu(native), options.stream, call);
      continue;
    }
    if (options.flush_cache) flusher.flush(native, options.stream);
    device.synchronize(options.stream);
    milliseconds = 1e3 * host_seconds([&] {
                     call();
                     device.synchronize(options.stream);
                   });
  }
  std::sort(times.begin(), times.end());
  return {(times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2,
          std::accumulate(times.begin(), times.end(), 0.0) / options.repeat, times.front(),
          times.back()};
}

}  // namespace ckt::dispatcher
