// Stores to LDS that some lanes sit out.
#pragma once

#include "ckt/arch/arch.hpp"

namespace ckt::arch {

// All lanes of the wave make the call. The offset of one that does not store may be anything.
template <int Bytes>
CKT_DEVICE void lds_store_if(bool stores, [[maybe_unused]] Lds lds, uint32_t offset,
                             Words<Bytes> value) {
#ifdef CKT_SIMULATE
  sim::engine->lds_store(Bytes, offset, stores ? &value : nullptr);
#else
  if (stores) lds_store<Bytes>(lds, offset, value);
#endif
}

}  // namespace ckt::arch
