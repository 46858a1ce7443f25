// Where a tile's bytes lie in LDS.
#pragma once

#include "ckt/core/basics.hpp"

namespace ckt::map {

// Unpadded rows whose 16-byte chunks are permuted by an XOR that depends on the row. Each bit of
// the row contributes one mask. The masks come from a search for those under which 128-bit reads of
// a fragment of kFragmentRows rows meet no bank conflict, in the phases of gfx942, gfx950 and
// NVIDIA. The pattern repeats with each fragment, so fragments lie a constant apart.
template <int kRowBytes, int kFragmentRows>
struct SwizzledRows {
  static_assert(kRowBytes >= 32 && (kRowBytes & (kRowBytes - 1)) == 0);
  static_assert(kFragmentRows == 16 || kFragmentRows == 32);

  // One hexadecimal digit for each bit of the row, the lowest bit on the right.
  static constexpr uint32_t kMasks = kFragmentRows == 16 ? (kRowBytes == 32    ? 0x0100
                                                            : kRowBytes == 64  ? 0x3210
                                                            : kRowBytes == 128 ? 0x4214
                                                                               : 0x8214)
                                                         : (kRowBytes == 32    ? 0x10100
                                                            : kRowBytes == 64  ? 0x13210
                                                            : kRowBytes == 128 ? 0x12421
                                                                               : 0x82421);

  // Its own inverse: it also tells which byte of the row lies at a given place.
  CKT_INLINE static constexpr uint32_t permute(uint32_t row, uint32_t byte) {
    uint32_t mask = 0;
    CKT_UNROLL
    for (int bit = 0; bit < 5; ++bit) mask ^= (row >> bit & 1) * (kMasks >> 4 * bit & 0xf);
    return byte ^ mask * kVectorBytes;
  }

  CKT_INLINE static constexpr uint32_t offset(uint32_t row, uint32_t byte) {
    return row * kRowBytes + permute(row, byte);
  }
};

}  // namespace ckt::map
