// A tile in LDS that products read both ways. The backward pass multiplies by each tile that it
// streams and by its transpose, and 64 KiB leave no room for a second copy. On CDNA4 the forward
// pass has such tiles too, as loads straight to LDS cannot transpose.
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
  static_assert(kRows % Layout::kSide == 0);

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
    if constexpr (Layout::kSide == 32 && kPanelWidth < 256) flips ^= row >> 4 & 1;
    return byte / kPanelWidth * kPanelBytes +
           ((row * kPanelWidth + byte % kPanelWidth) ^ flips * kVectorBytes);
  }

  // Where the byte at `place` of a panel would lie without the flips. Those that change the row
  // come from its higher bits, so a second try is right.
  CKT_INLINE static constexpr uint32_t unflipped(uint32_t place) {
    const auto flips_at = [](uint32_t at) {
      return offset(at / kPanelWidth, at % kPanelWidth) ^ at;
    };
    return place ^ flips_at(place ^ flips_at(place));
  }

  // As RowPanels::moved.
  CKT_INLINE static constexpr uint32_t moved(uint32_t from, uint32_t row, uint32_t byte) {
    const uint32_t step = offset(row, byte);
    return (from ^ step % 256) + step / 256 * 256;
  }

  // The tile without the columns before `first`, which starts a panel.
  CKT_DEVICE PanelTile from_column(uint32_t first) const {
    return {lds, base + first / kPanelColumns * kPanelBytes};
  }
};

// For PanelLoader::fetch_to_lds. It is a template, as only some targets can compile it.
template <int kPending = 0>
CKT_DEVICE void wait_for_tiles() {
  arch::wait_for_async_loads<kPending>();
}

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

  // In place of both steps. Lanes fill LDS in its own order, so the flips go on the global address.
  CKT_DEVICE static void fetch_to_lds(const Lane& lane, const RowWindow<T>& window,
                                      const Tile& tile) {
    CKT_UNROLL
    for (int pass = 0; pass < Vectors::kPasses; ++pass) {
      if (!Vectors::takes_part(lane, pass)) break;
      const uint32_t item = Vectors::item(lane, pass);
      const uint32_t at = Tile::unflipped(item % kPanelVectors * kVectorBytes);
      const uint32_t byte = item / kPanelVectors * Tile::kPanelWidth + at % Tile::kPanelWidth;
      const uint32_t first_item = pass * kThreads + lane.wave * arch::kWaveSize;
      window.load_to_lds(at / Tile::kPanelWidth, byte / sizeof(T), tile.lds,
                         tile.base + first_item * kVectorBytes);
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
