// Operands that are transposed as they are read from LDS.
#pragma once

#include "ckt/arch/arch.hpp"

namespace ckt::arch {

#ifndef CKT_FAMILY_CDNA4
// No other target has it. A kernel that uses it here fails to compile.
template <class... Arguments>
void lds_load_transposed(Arguments...) = delete;
#endif

// 8 or 16 bytes of a lane's operand, of which offset_of(half) names each four lines.
template <int kBytes, class OffsetOf>
CKT_DEVICE Words<kBytes> load_transposed(Lds lds, OffsetOf offset_of) {
  Words<kBytes> words;
  CKT_UNROLL
  for (int half = 0; half < kBytes / 8; ++half) {
    const auto pair = lds_load_transposed(lds, offset_of(half));
    words[2 * half] = pair[0];
    words[2 * half + 1] = pair[1];
  }
  return words;
}

}  // namespace ckt::arch
