#pragma once

#include "request.hpp"

namespace ckt::attention_detail {

// Such as "attention 2x32x512x512x128 bf16 heads_kv=8 causal=bottom_right". The sizes are
// sequences, heads, queries, keys and head size. Packed queries and keys count all sequences'; a
// cache's keys are its capacity.
std::string key_of(const Request& request);

// False for a top-left diagonal with no causal mask, which only C++ can ask for.
bool has_exact_key(const Request& request);

}  // namespace ckt::attention_detail
