// The attention family: choose a kernel, explain the choice, run it.
#pragma once

#include "ckt/core/attention_params.hpp"
#include "ckt/host/selection.hpp"

namespace ckt {

KernelTable& attention_table();

struct AttentionOptions {
  // This kernel runs, or UnsupportedError says why it cannot. Null: the policy chooses.
  const Kernel* kernel = nullptr;
  // Forward only. `split_k` cuts each tile's keys into that many parts at most, and merges them.
  Schedule schedule = {};
  // The kernels that may run, and how to pick one. Null: the built-in sets, tuned or by the model.
  const Policy* policy = nullptr;
  // Of packed sequences or of a cache; zero if unknown. They sway the choice, never what is right.
  int32_t longest_queries = 0;
  int32_t longest_keys = 0;
};

// The pointers are the device's, and sizes agree. Nothing is written unless the problem can run.
void attention(Device& device, const AttentionParams& problem, Stream stream,
               const AttentionOptions& options = {});
void attention(Device& device, const AttentionBackwardParams& problem, Stream stream,
               const AttentionOptions& options = {});
void attention(Device& device, const AttentionCacheParams& problem, Stream stream,
               const AttentionOptions& options = {});

// These need no device and read no data: of a pointer, only its alignment and whether it is null
// count. Of the options, `kernel` is not read. `Params` is any of the three above.
template <class Params>
Decision select_attention(const Site& site, const Params& problem,
                          const AttentionOptions& options = {});
template <class Params>
Explanation explain_attention(const Site& site, const Params& problem,
                              const AttentionOptions& options = {});
// The text by which the problem is logged, and its tuned entries are found.
template <class Params>
std::string attention_key(const Params& problem, const AttentionOptions& options = {});

}  // namespace ckt
