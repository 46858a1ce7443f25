// Checks and times operations.
#pragma once

#include <functional>

#include "ckt/dispatcher/operations.hpp"

namespace ckt::dispatcher {

struct Validation {
  int64_t checked = 0;  // Elements, of all the results.
  int64_t wrong = 0;
  // The element whose error is the largest share of what is allowed. Over 1 is wrong.
  double worst_ratio = 0;
  std::string tensor;
  int64_t index = 0;  // In row-major order.
  double got = 0;
  double expected = 0;

  explicit operator bool() const { return wrong == 0; }
  std::string text() const;
};

namespace detail {
struct Expected;
}

// An operation's results in float64, each with the error that its type and depth allow.
class Reference {
 public:
  // `device` runs plain kernels on the operation's GPU or simulator, and is for GEMM only.
  enum class On { host, device };

  // Make it before the operation runs. It reads the inputs, and fills the results that are no
  // inputs with NaN, so that an element which is never written is found.
  explicit Reference(const Operation& operation, On on = On::host);

  // Waits for the stream, and compares what the results hold now.
  Validation check(Stream stream = nullptr) const;

 private:
  std::shared_ptr<const std::vector<detail::Expected>> results_;
};

enum class Timer {
  gpu,  // Events round the kernels. Where there is no GPU, the host's clock.
  cpu,  // The host's clock, round the call and the wait for it.
};

struct BenchmarkOptions {
  int warmup = 5;
  int repeat = 20;
  Timer timer = Timer::gpu;
  bool flush_cache = false;  // Before each timed call.
  Stream stream = nullptr;   // The one that the call uses.
};

struct Timing {
  double median_ms, mean_ms, min_ms, max_ms;

  double tflops(const Problem& problem) const { return problem.flops / median_ms / 1e9; }
  double gb_per_second(const Problem& problem) const { return problem.bytes / median_ms / 1e6; }
};

// The simulator has no speed to report: there the call runs once, and all times are NaN.
Timing benchmark(Device device, const std::function<void()>& call,
                 const BenchmarkOptions& options = {});

}  // namespace ckt::dispatcher
