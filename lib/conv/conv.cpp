// The family's entry points: choose, then run; or only choose.
#include "ckt/host/errors.hpp"
#include "ckt/host/strided_array.hpp"
#include "cpu.hpp"
#include "key.hpp"
#include "planner.hpp"
#include "selector.hpp"
#include "tensors.hpp"

namespace ckt {
namespace {

using namespace conv_detail;

void require(const char* name, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return;
  throw std::invalid_argument(
      join(name, " is ", value, ", but must be from ", least, " to ", most));
}

void require_valid_axis(const ConvAxis& axis) {
  require("input", axis.input, 0, kMaxConvLength);
  require("output", axis.output, 0, kMaxConvLength);
  require("filter", axis.filter, 0, kMaxConvLength);
  require("stride", axis.stride, 1, kMaxConvLength);
  require("dilation", axis.dilation, 1, kMaxConvLength);
  require("pad", axis.pad, 0, kMaxConvLength - axis.input);
  const int64_t last =
      int64_t{axis.output - 1} * axis.stride + int64_t{axis.filter - 1} * axis.dilation;
  if (axis.output > 0)
    require("the padded length", larger<int64_t>(last + 1, 0), 0, kMaxConvLength);
}

// What would divide by zero or overflow. Python's callers have had better messages by now.
void require_valid(const ConvParams& p) {
  require("direction", static_cast<int>(p.direction), 0, 2);
  if (p.dtype != DType::fp16 && p.dtype != DType::bf16 && p.dtype != DType::fp32) {
    throw TypeError(join("dtype is ", name_of(p.dtype), ", but must be fp16, bf16 or fp32"));
  }
  require("rank", p.rank, 1, kConvAxes);
  require("images", p.images, 0, INT64_MAX);
  require("groups", p.groups, 1, INT32_MAX);
  require("channels", p.channels, 0, kMaxConvLength);
  require("filters", p.filters, 0, kMaxConvLength);
  for (int a = 0; a < kConvAxes; ++a) {
    const ConvAxis& axis = p.axes[a];
    require_valid_axis(axis);
    if (a < kConvAxes - p.rank &&
        (axis.input != 1 || axis.output != 1 || axis.filter != 1 || axis.pad)) {
      throw std::invalid_argument(join("rank is ", p.rank, ", but axis ", a, " is in use"));
    }
  }
  if (p.direction != ConvDirection::forward && (p.bias || p.activation != Activation::none)) {
    throw std::invalid_argument(join(name_of(p.direction), " takes no bias and no activation"));
  }
  if (p.bias && p.bias_dtype != p.dtype && p.bias_dtype != DType::fp32) {
    throw TypeError(join("bias_dtype is ", name_of(p.bias_dtype),
                         ", but must be fp32 or the tensors' type, ", name_of(p.dtype)));
  }
}

const Selector& selector_of(const Request& request, const Target& target, int compute_units) {
  require_valid(request.problem);
  require("schedule.splits", request.options.schedule.splits, 1, INT32_MAX);
  const Policy* policy = request.options.policy;
  return Selector::of(policy ? *policy : Policy::standard(), target, compute_units);
}

}  // namespace

void conv(Device& device, const ConvParams& problem, Stream stream, const ConvOptions& options) {
  const Request request{problem, options};
  const Selector& selector = selector_of(request, target_of(device), device.info().compute_units);
  const Choice choice =
      options.kernel ? selector.insist(request) : selector.choose(request, &device);
  selector.report(request, choice);
  const Candidate& kernel = *choice.candidate;
  const Schedule& schedule = choice.decision.schedule;
  if (result_of(problem).elements() > 0) {
    if (kernel.style == Style::cpu) {
      device.prepare(*kernel.kernel);
      run_on_cpu(device, kernel, request, schedule);
    } else {
      run_on_gpu(device, selector.machine(), kernel, request, schedule, stream);
    }
  }
  set_last_kernel(kernel.kernel);
}

Decision select_conv(const Site& site, const ConvParams& problem, const ConvOptions& options) {
  const Request request{problem, options};
  return selector_of(request, site.target, site.compute_units)
      .choose(request, site.device)
      .decision;
}

Explanation explain_conv(const Site& site, const ConvParams& problem, const ConvOptions& options) {
  const Request request{problem, options};
  return selector_of(request, site.target, site.compute_units).explain(request, site.device);
}

std::string conv_key(const ConvParams& problem, const ConvOptions& options) {
  require_valid(problem);
  return key_of({problem, options});
}

}  // namespace ckt
