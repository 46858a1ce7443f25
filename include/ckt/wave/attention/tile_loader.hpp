// Brings rows of a tensor into an LdsTile: `fetch` starts the loads into registers, and `commit`
// stores them, so that a product can run between the two. All the block's lanes call both.
#pragma once

#include "ckt/core/attention_params.hpp"
#include "ckt/map/band.hpp"
#include "ckt/wave/attention/lds_tile.hpp"
#include "ckt/wave/attention/operand.hpp"
#include "ckt/wave/loaders.hpp"

namespace ckt::wave {

// Up to 256 rows of a tensor with vector rows. All else reads as zeros, and is never touched.
template <class Stored>
struct RowWindow {
  const Stored* origin;
  uint32_t row_bytes;
  map::Span rows;  // Counted from the origin.
  int columns;

  CKT_DEVICE static RowWindow of(const TensorRef& tensor, int64_t entry, int head,
                                 int64_t first_row, map::Span rows, int columns) {
    return {tensor.row<const Stored>(entry, head, first_row),
            static_cast<uint32_t>(tensor.row_stride * sizeof(Stored)), rows, columns};
  }

  // The same rows and columns, counted from `count` rows further on.
  CKT_DEVICE void advance(int count) {
    origin += row_bytes / sizeof(Stored) * count;
    rows = {rows.begin - count, rows.end - count};
  }

  CKT_DEVICE arch::Words<16> vector_at(int row, int column) const {
    return arch::buffer_load({origin, kOutside}, offset_of(row, column));
  }

  // As arch::buffer_load_to_lds.
  CKT_DEVICE void load_to_lds(int row, int column, auto lds, uint32_t wave_offset) const {
    arch::buffer_load_to_lds(arch::Buffer{origin, kOutside}, offset_of(row, column), lds,
                             wave_offset);
  }

  CKT_DEVICE uint32_t offset_of(int row, int column) const {
    const bool is_inside = (row >= rows.begin) & (row < rows.end) & (column < columns);
    const uint32_t offset = row * row_bytes + column * uint32_t{sizeof(Stored)};
    return is_inside ? offset : kOutside;
  }
};

// A plain tile multiplies an operand that was loaded: Q.K. A transposed one, which has a row for
// each of the tensor's columns, multiplies an operand that was made of sums: P.V.
enum class Orientation { plain, transposed };

// For kRows x kColumns elements of Stored, which is Layout's type, or fp8 to be widened to bf16.
template <class Stored, class Layout, int kRows, int kColumns, int kThreads,
          Orientation kOrientation>
class TileLoader {
  using T = typename Layout::Element;
  static constexpr bool kTransposes = kOrientation == Orientation::transposed;
  static constexpr bool kWidens = !kSameType<Stored, T>;
  static constexpr int kWidth = kVectorBytes / sizeof(Stored);

  // A lane loads patches, one vector wide. To be transposed, a patch is as high as keeps all lanes
  // busy, and no less than one word.
  static constexpr int kVectors = kRows * kColumns / kWidth;
  static constexpr int kHeight = [] {
    int height = kTransposes ? Layout::kVector : 1;
    while (height * sizeof(T) > 4 && kVectors % (height * kThreads) != 0) height /= 2;
    return height;
  }();
  static constexpr int kPatches = kVectors / kHeight;
  using Patches = Deal<kPatches, kThreads>;

  // The lanes whose stores fill the banks once form a cluster. Clusters go along the rows first.
  static constexpr int kStoreBytes = kTransposes ? kHeight * sizeof(T) : kVectorBytes;
  static constexpr int kCluster = 128 / kStoreBytes;
  static constexpr int kAbreast = kWidens ? 2 : 4;
  static constexpr int kClustersAcross = kColumns / (kAbreast * kWidth);
  static_assert(kColumns % (kAbreast * kWidth) == 0);

  struct Patch {
    uint32_t line;  // Its first row; or, to be transposed, that row's depth in the tile.
    uint32_t column;

    CKT_DEVICE int row(int i) const {
      return kTransposes ? Layout::column_at_depth(line) + Layout::column_at_depth(i) : line;
    }
  };

  CKT_DEVICE static Patch patch_of(const Lane& lane, int pass) {
    const uint32_t item = Patches::item(lane, pass) % kPatches;
    const uint32_t cluster = item / kCluster;
    return {(cluster / kClustersAcross * kCluster + item % kCluster) / kAbreast * kHeight,
            (cluster % kClustersAcross * kAbreast + item % kAbreast) * kWidth};
  }

 public:
  using Tile = LdsTile<Layout, kTransposes ? kColumns : kRows, kTransposes ? kRows : kColumns>;

  static constexpr int kTileColumns = kColumns;

  // `source` is a RowWindow, or anything else with its vector_at.
  template <class Source>
  CKT_DEVICE void fetch(const Lane& lane, const Source& source) {
    for_each_vector(lane, [&](arch::Words<16>& vector, int row, int column) {
      vector = source.vector_at(row, column);
    });
  }

  // The same from vector_at(line, column). A plain tile's lines are the rows, and a transposed
  // tile's line d is row Layout::column_at_depth(d).
  template <class VectorAt>
  CKT_DEVICE void gather(const Lane& lane, VectorAt vector_at) {
    CKT_UNROLL
    for (int pass = 0; pass < Patches::kPasses; ++pass) {
      const Patch patch = patch_of(lane, pass);
      CKT_UNROLL
      for (int i = 0; i < kHeight; ++i) staged_[pass][i] = vector_at(patch.line + i, patch.column);
    }
  }

  // For a source that gives no zeros itself.
  CKT_DEVICE void clear_outside(const Lane& lane, map::Span rows, int columns) {
    for_each_vector(lane, [&](arch::Words<16>& vector, int row, int column) {
      const bool is_inside = rows.has(row) && column < columns;
      CKT_UNROLL
      for (int i = 0; i < 4; ++i) vector[i] = is_inside ? uint32_t{vector[i]} : 0u;
    });
  }

  CKT_DEVICE void commit(const Lane& lane, const Tile& tile) const {
    CKT_UNROLL
    for (int pass = 0; pass < Patches::kPasses; ++pass) {
      if (!Patches::takes_part(lane, pass)) break;
      if constexpr (kTransposes) {
        store_transposed(tile, patch_of(lane, pass), staged_[pass]);
      } else {
        store_plain(tile, patch_of(lane, pass), staged_[pass][0]);
      }
    }
  }

  // In place of both steps, and slowly: from element_at(row, column), which gives a Stored.
  template <class ElementAt>
  CKT_DEVICE static void fill(const Lane& lane, const Tile& tile, ElementAt element_at) {
    constexpr int kEach = 4 / sizeof(T);
    constexpr int kRowWords = Tile::kRowBytes / 4;
    CKT_KEEP_ROLLED
    for (uint32_t index = lane.thread; index < Tile::kBytes / 4; index += kThreads) {
      const uint32_t row = index / kRowWords;
      const uint32_t first = index % kRowWords * kEach;
      arch::Words<4> word = {};
      CKT_KEEP_ROLLED
      for (int i = 0; i < kEach; ++i) {
        const Stored element = kTransposes ? element_at(Layout::column_at_depth(first + i), row)
                                           : element_at(row, first + i);
        word[0] |= bits_of(element) << 8 * sizeof(T) * i;
      }
      arch::lds_store<4>(tile.lds, tile.base + Tile::offset(row, first * sizeof(T)), word);
    }
  }

 private:
  template <class Visit>
  CKT_DEVICE void for_each_vector(const Lane& lane, Visit visit) {
    CKT_UNROLL
    for (int pass = 0; pass < Patches::kPasses; ++pass) {
      const Patch patch = patch_of(lane, pass);
      CKT_UNROLL
      for (int i = 0; i < kHeight; ++i) visit(staged_[pass][i], patch.row(i), patch.column);
    }
  }

  CKT_DEVICE static uint32_t bits_of(Stored element) {
    if constexpr (sizeof(Stored) == 4) {
      return bit_cast<uint32_t>(element);
    } else if constexpr (kWidens) {
      return bit_cast<uint32_t>(arch::widen_fp8(element.bits)[0]) >> 16;
    } else {
      return element.bits;
    }
  }

  CKT_DEVICE static void store_plain(const Tile& tile, Patch patch, arch::Words<16> vector) {
    const uint32_t first = Tile::offset(patch.line, patch.column * sizeof(T));
    if constexpr (kWidens) {
      arch::lds_store<16>(tile.lds, tile.base + first, widen_to_bfloat16(vector[0], vector[1]));
      arch::lds_store<16>(tile.lds, tile.base + Tile::moved(first, 0, kVectorBytes),
                          widen_to_bfloat16(vector[2], vector[3]));
    } else {
      arch::lds_store<16>(tile.lds, tile.base + first, vector);
    }
  }

  CKT_DEVICE static void store_transposed(const Tile& tile, Patch patch,
                                          const arch::Words<16>* rows) {
    uint32_t first = Tile::offset(patch.column, patch.line * sizeof(T));
    arch::compute_now(first);  // Or each store's address takes a register throughout.
    CKT_UNROLL
    for (int column = 0; column < kWidth; ++column) {
      arch::Words<kStoreBytes> words;
      CKT_UNROLL
      for (int i = 0; i < kStoreBytes / 4; ++i) {
        if constexpr (kWidens) {
          const auto widened = [&](int row) {
            return bit_cast<uint32_t>(arch::widen_fp8(rows[row][column / 4])[column % 4]);
          };
          words[i] = arch::pair_halves(widened(2 * i), widened(2 * i + 1), true);
        } else {
          words[i] = word_of_column<T>(rows, column, i);
        }
      }
      arch::lds_store<kStoreBytes>(tile.lds, tile.base + Tile::moved(first, column, 0), words);
    }
  }

  arch::Words<16> staged_[Patches::kPasses][kHeight];
};

}  // namespace ckt::wave
