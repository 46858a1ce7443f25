#pragma once

#include <array>

#include "request.hpp"

namespace ckt::attention_detail {

// All that any back end's refusals and estimates read. `owner` stands for the policy and machine.
using Signature = std::array<uint64_t, 53>;

Signature signature_of(uint64_t owner, const Request& request);

}  // namespace ckt::attention_detail
