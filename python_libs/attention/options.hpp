// The arguments that the three attention operations share, and those of them that are no arrays.
#pragma once

#include "arguments.hpp"
#include "ckt/core/attention_params.hpp"
#include "ckt/core/schedule.hpp"
#include "operation.hpp"

namespace ckt::python {

// In the order of `attention_keywords`.
struct AttentionArguments {
  nb::handle scale, causal, window, bias, alibi_slopes, softcap, sinks, dropout, seed, layout,
      cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, descale, return_lse;
};

struct Whereabouts {
  nb::handle device, stream, kernel, allow_tf32;
};

// `before`, the shared keywords, and `after`.
std::vector<Operation::Keyword> attention_keywords(std::vector<Operation::Keyword> before = {},
                                                   std::vector<Operation::Keyword> after = {});

// Sets the mask, the scale, the cap and dropout's rate, in a problem that has its sizes.
void read_scalars(const AttentionArguments& given, AttentionParams& problem);

// Not negative, or zero for None. It is cut to `most`.
int32_t read_count(const char* argument, nb::handle value, int32_t most);

// What `num_splits` asks for.
Schedule read_splits(nb::handle value);

}  // namespace ckt::python
