// The family's entry points: choose, then run; or only choose.
#include "ckt/host/errors.hpp"
#include "cpu.hpp"
#include "key.hpp"
#include "planner.hpp"
#include "selector.hpp"

namespace ckt {
namespace {

using namespace attention_detail;

// What would divide by zero or overflow. Python's callers have had better messages by now.
void require_valid_sizes(const Request& request) {
  const AttentionParams& p = request.problem;
  const auto require = [](const char* name, int64_t value, int64_t least, int64_t most) {
    if (value >= least && value <= most) return;
    throw std::invalid_argument(
        join(name, " is ", value, ", but must be from ", least, " to ", most));
  };
  require("sequences", p.sequences, 0, INT64_MAX / larger(p.queries, 1) / larger(p.heads, 1));
  require("heads", p.heads, 0, INT32_MAX);
  require("kv_heads", p.kv_heads, p.heads > 0, INT32_MAX);
  if (p.heads && p.heads % p.kv_heads) {
    throw std::invalid_argument(
        join("kv_heads is ", p.kv_heads, ", but must divide heads, ", p.heads));
  }
  require("queries", p.queries, 0, kMaxPositions);
  require("keys", p.keys, 0, kMaxPositions);
  require("head_size", p.head_size, 1, kMaxHeadSize);
  require("v_head_size", p.v_head_size, 1, kMaxHeadSize);
  require("left", p.left, -kMaxPositions, kMaxPositions);
  require("right", p.right, -kMaxPositions, kMaxPositions);
  require("has_cache", p.has_cache != 0, request.op == Op::cache, request.op == Op::cache);
  if (!request.cached) return;
  require("cache.capacity", p.cache.capacity, 0, p.cache.pages.data ? kMaxPositions : p.keys);
  require("cache.new_keys", p.cache.new_keys, 0, kMaxPositions);
  const Rotary& rotary = request.cached->rotary;
  require("rotary.pairs", rotary.pairs, 0, p.head_size / 2);
  require("rotary.positions", rotary.positions, rotary.pairs > 0, kMaxPositions);
}

const Selector& selector_of(const Request& request, const Target& target, int compute_units) {
  require_valid_sizes(request);
  const Policy* policy = request.options.policy;
  return Selector::of(policy ? *policy : Policy::standard(), target, compute_units);
}

void dispatch(Device& device, const Request& request, Stream stream) {
  const Selector& selector = selector_of(request, target_of(device), device.info().compute_units);
  const Choice choice =
      request.options.kernel ? selector.insist(request) : selector.choose(request, &device);
  selector.report(request, choice);
  const Candidate& kernel = *choice.candidate;
  if (kernel.style == Style::cpu) {
    device.prepare(*kernel.kernel);
    run_on_cpu(device, kernel, request, choice.decision.schedule);
  } else {
    run_on_gpu(device, selector.machine(), kernel, request, choice.decision.schedule, stream);
  }
  set_last_kernel(kernel.kernel);
}

}  // namespace

void attention(Device& device, const AttentionParams& problem, Stream stream,
               const AttentionOptions& options) {
  dispatch(device, {problem, options}, stream);
}

void attention(Device& device, const AttentionBackwardParams& problem, Stream stream,
               const AttentionOptions& options) {
  dispatch(device, {problem, options}, stream);
}

void attention(Device& device, const AttentionCacheParams& problem, Stream stream,
               const AttentionOptions& options) {
  dispatch(device, {problem, options}, stream);
}

template <class Params>
Decision select_attention(const Site& site, const Params& problem,
                          const AttentionOptions& options) {
  const Request request(problem, options);
  return selector_of(request, site.target, site.compute_units)
      .choose(request, site.device)
      .decision;
}

template <class Params>
Explanation explain_attention(const Site& site, const Params& problem,
                              const AttentionOptions& options) {
  const Request request(problem, options);
  return selector_of(request, site.target, site.compute_units).explain(request, site.device);
}

template <class Params>
std::string attention_key(const Params& problem, const AttentionOptions& options) {
  return key_of({problem, options});
}

#define CKT_INSTANTIATE(Params)                                                                \
  template Decision select_attention(const Site&, const Params&, const AttentionOptions&);     \
  template Explanation explain_attention(const Site&, const Params&, const AttentionOptions&); \
  template std::string attention_key(const Params&, const AttentionOptions&);
CKT_INSTANTIATE(AttentionParams)
CKT_INSTANTIATE(AttentionBackwardParams)
CKT_INSTANTIATE(AttentionCacheParams)
#undef CKT_INSTANTIATE

}  // namespace ckt
