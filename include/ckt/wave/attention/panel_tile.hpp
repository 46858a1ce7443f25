// A tile in LDS that products read both ways. The backward pass multiplies by each tile that it
// streams and by its transpose, and 64 KiB leave no room for a second copy.
#pragma once

#include "ckt/wave/attention/tile_loader.hpp"

namespace ckt::wave {

// kRows rows of a tensor, as panels of kPanelColumns columns one after another.
template <class Layout, int kRows, int kPanelColumns>
struct PanelTile {
  using T = typename Layout::Element;
  static constexpr uint32_t kPanelWidth = kPanelColumns * sizeof(T);
  static constexpr uint32_t kPanelBytes = kRows * kPanelWidth;
  static_assert(kPanelWidth == 64 || kPanelWidth == 128 || kPanelWidth == 256);
  static_assert(Layout::kSide == 16 && kRows % Layout::kSide == 0);

  arch::Lds lds;
  uint32_t base;  // A multiple of 256.

  // Each bit of the row flips some of the four bits that place a vector in 256 bytes, as one
  // hexadecimal digit says. The masks come from a search for those under which stores, reads along
  // rows and reads down columns meet no bank conflict on any target.
  CKT_INLINE static constexpr uint32_t offset(uint32_t row, uint32_t byte) {
    constexpr uint32_t kMasks = kPanelWidth == 64 ? 0x4e50 : kPanelWidth == 128 ? 0x0c67 : 0x324d;
    uint32_t flips = 0;
    CKT_UNROLL
    for (int bit = 0; bit < 4; ++bit) flips ^= (row >> bit & 1) * (kMasks >> 4 * bit & 0xf);
    return byte / kPanelWidth * kPanelBytes +
           ((row * kPanelWidth + byte % kPanelWidth) ^ flips * kVectorBytes);
  }

  // As LdsTile::moved.
  CKT_INLINE static constexpr uint32_t moved(uint32_t from, uint32_t row, uint32_t byte) {
    const uint32_t step = offset(row, byte);
    return (from ^ step % 256) + step / 256 * 256;
  }

  // The tile without the columns before `first`, which starts a panel.
  CKT_DEVICE PanelTile from_column(uint32_t first) const {
    return {lds, base + first / kPanelColumns * kPanelBytes};
  }
};

// As TileLoader, for kColumns columns of a PanelTile.
template <class Tile, int kColumns, int kThreads>
class PanelLoader {
  using T = typename Tile::T;
  static constexpr uint32_t kAbreast = Tile::kPanelWidth / kVectorBytes;
  static constexpr uint32_t kPanelVectors = Tile::kPanelBytes / kVectorBytes;
  static constexpr uint32_t kVectors = kColumns * sizeof(T) / Tile::kPanelWidth * kPanelVectors;
  using Vectors = Deal<kVectors, kThreads>;

 public:
  static constexpr uint32_t kBytes = kVectors * kVectorBytes;

  CKT_DEVICE void fetch(const Lane& lane, const RowWindow<T>& window) {
    CKT_UNROLL
    for (int pass = 0; pass < Vectors::kPasses; ++pass) {
      const uint32_t item = Vectors::item(lane, pass);
      staged_[pass] = window.vector_at(row_of(item), byte_of(item) / sizeof(T));
    }
  }

  CKT_DEVICE void commit(const Lane& lane, const Tile& tile) const {
    CKT_UNROLL
    for (int pass = 0; pass < Vectors::kPasses; ++pass) {
      if (!Vectors::takes_part(lane, pass)) break;
      const uint32_t item = Vectors::item(lane, pass);
      arch::lds_store<16>(tile.lds, tile.base + Tile::offset(row_of(item), byte_of(item)),
                          staged_[pass]);
    }
  }

 private:
  CKT_DEVICE static uint32_t row_of(uint32_t item) { return item % kPanelVectors / kAbreast; }
  CKT_DEVICE static uint32_t byte_of(uint32_t item) {
    return item / kPanelVectors * Tile::kPanelWidth + item % kAbreast * kVectorBytes;
  }

  arch::Words<16> staged_[Vectors::kPasses];
};

}  // namespace ckt::wave
