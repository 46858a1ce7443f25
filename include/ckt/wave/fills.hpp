// Which vectors of a step each lane loads, and how they go into LDS, wherever they come from.
//
// In each pass a lane has one item: kDepths vectors, at `row(item)` and from `depth(item)` on. A
// lane's depth repeats after kPeriod passes.
#pragma once

#include "ckt/wave/config.hpp"

namespace ckt::wave {

// Deals kItems pieces of a tile to the block's threads, in passes. Whole waves may sit out the
// last.
template <int kItems, int kThreads>
struct Deal {
  static_assert(kItems % arch::kWaveSize == 0);
  static constexpr int kPasses = ceil_div(kItems, kThreads);

  CKT_DEVICE static uint32_t item(const Lane& lane, int pass) {
    return pass * kThreads + lane.thread;
  }
  CKT_DEVICE static bool takes_part(const Lane& lane, int pass) {
    return (pass + 1) * kThreads <= kItems ||
           pass * kThreads + lane.wave * arch::kWaveSize < kItems;
  }
  // After how many passes a lane's item is the same again, modulo `items`.
  CKT_INLINE static constexpr int period(int items) {
    int passes = 1;
    while (passes * kThreads % items != 0) ++passes;
    return passes;
  }
};

// Lanes fill LDS in its own order, and the swizzle goes on the global address. The stores cannot
// conflict, and loads that go straight to LDS have no other order.
template <class Shape, int kRows>
struct LinearFill : Deal<kRows * Shape::kRowBytes / kVectorBytes, Shape::kThreads> {
  static constexpr int kVectorsPerRow = Shape::kRowBytes / kVectorBytes;
  static constexpr int kDepths = 1;
  static constexpr int kPeriod = LinearFill::period(Shape::kFragment * kVectorsPerRow);
  static constexpr int kLoads = LinearFill::kPasses;
  static constexpr int kStores = LinearFill::kPasses;

  CKT_DEVICE static uint32_t row(uint32_t item) { return item / kVectorsPerRow; }
  CKT_DEVICE static uint32_t depth(uint32_t item) {
    return Shape::Rows::permute(row(item), item % kVectorsPerRow * kVectorBytes) /
           sizeof(typename Shape::Element);
  }

  CKT_DEVICE static void store(const Lane& lane, int pass, const arch::Words<16>* vector,
                               arch::Lds lds, uint32_t base) {
    if (LinearFill::takes_part(lane, pass)) {
      arch::lds_store<16>(lds, base + LinearFill::item(lane, pass) * kVectorBytes, *vector);
    }
  }

  CKT_DEVICE static void load_to_lds(const Lane& lane, int pass, auto buffer, uint32_t offset,
                                     arch::Lds lds, uint32_t base) {
    static_assert(kLoads * Shape::kThreads == kRows * kVectorsPerRow);
    const uint32_t first_item = pass * Shape::kThreads + lane.wave * arch::kWaveSize;
    arch::buffer_load_to_lds(buffer, offset, lds, base + first_item * kVectorBytes);
  }
};

// The same for an operand whose rows are adjacent in memory, and stay so in LDS.
template <class Shape, int kRows>
struct DepthFill : LinearFill<Shape, kRows> {
  using Panels = DepthPanels<Shape::kDepth>;
  static_assert(kRows % Panels::kPanelRows == 0);
  static constexpr int kVectorsPerLine = Panels::kLineBytes / kVectorBytes;
  static constexpr int kVectorsPerPanel = Shape::kDepth * kVectorsPerLine;
  static constexpr int kPeriod = DepthFill::period(kVectorsPerPanel);

  CKT_DEVICE static uint32_t row(uint32_t item) {
    return item / kVectorsPerPanel * Panels::kPanelRows +
           Panels::permute(depth(item), item % kVectorsPerLine * kVectorBytes) / 2;
  }
  CKT_DEVICE static uint32_t depth(uint32_t item) { return item / kVectorsPerLine % Shape::kDepth; }
};

// Transposes vectors of T in registers: word `i` of the line that has element `r` of each.
template <class T, class Words>
CKT_DEVICE uint32_t word_of_column(const Words* patch, int r, int i) {
  if constexpr (sizeof(T) == 4) {
    return patch[i][r];
  } else if constexpr (sizeof(T) == 2) {
    return arch::pair_halves(patch[2 * i][r / 2], patch[2 * i + 1][r / 2], r % 2);
  } else {
    // Two lines share each pair, so a word takes two instructions.
    const auto pair = [&](int k) {
      return arch::interleave_bytes(patch[k][r / 4], patch[k + 1][r / 4], r / 2 % 2);
    };
    return arch::pair_halves(pair(4 * i), pair(4 * i + 2), r % 2);
  }
}

// As deep as keeps all threads busy, and no less than one word.
template <class Shape, int kRows>
inline constexpr int kPatchDepth = [] {
  constexpr int kSize = sizeof(typename Shape::Element);
  constexpr int kVectors = kRows * Shape::kRowBytes / kVectorBytes;
  int depth = kVectorBytes / kSize;
  while (depth * kSize > 4 && kVectors % (depth * Shape::kThreads) != 0) depth /= 2;
  return depth;
}();

// A lane loads one vector of rows at each of a few depths, and transposes that patch in registers.
template <class Shape, int kRows, int kDepthOfPatch = kPatchDepth<Shape, kRows>>
struct PatchFill : Deal<kRows * Shape::kRowBytes / kVectorBytes / kDepthOfPatch, Shape::kThreads> {
  using T = typename Shape::Element;
  using Layout = typename Shape::template Layout<kRows, Contiguous::rows>;
  static constexpr int kDepths = kDepthOfPatch;
  static constexpr int kPatchRows = kVectorBytes / sizeof(T);
  static constexpr int kStoreBytes = kDepths * sizeof(T);
  // Four lanes side by side read 64 contiguous bytes; more would crowd the same LDS banks.
  static constexpr int kAbreast = smaller(kRows / kPatchRows & -(kRows / kPatchRows), 4);
  static constexpr int kPatchesDeep = Shape::kDepth / kDepths;
  static constexpr int kPeriod = PatchFill::period(kAbreast * kPatchesDeep);
  static constexpr int kLoads = PatchFill::kPasses * kDepths;
  static constexpr int kStores = PatchFill::kPasses * kPatchRows;

  CKT_DEVICE static uint32_t row(uint32_t item) {
    return (item / (kAbreast * kPatchesDeep) * kAbreast + item % kAbreast) * kPatchRows;
  }
  CKT_DEVICE static uint32_t depth(uint32_t item) {
    return item / kAbreast % kPatchesDeep * kDepths;
  }

  CKT_DEVICE static void store(const Lane& lane, int pass, const arch::Words<16>* patch,
                               arch::Lds lds, uint32_t base) {
    if (!PatchFill::takes_part(lane, pass)) return;
    const uint32_t item = PatchFill::item(lane, pass);
    CKT_UNROLL
    for (int r = 0; r < kPatchRows; ++r) {
      arch::Words<kStoreBytes> words;
      CKT_UNROLL
      for (int i = 0; i < kStoreBytes / 4; ++i) words[i] = word_of_column<T>(patch, r, i);
      if constexpr (kSameType<Layout, typename Shape::Rows>) {
        arch::lds_store<kStoreBytes>(
            lds, base + Layout::offset(row(item) + r, depth(item) * sizeof(T)), words);
      } else {
        const uint32_t first = Layout::offset(row(item), depth(item) * sizeof(T));
        arch::lds_store<kStoreBytes>(lds, base + Layout::moved(first, r, 0), words);
      }
    }
  }
};

template <class Shape, int kRows, Contiguous kContiguous,
          int kDepthOfPatch = kPatchDepth<Shape, kRows>>
using FillOf = Conditional<kContiguous != Contiguous::rows, LinearFill<Shape, kRows>,
                           Conditional<Shape::kLoadsToLds, DepthFill<Shape, kRows>,
                                       PatchFill<Shape, kRows, kDepthOfPatch>>>;

// Stores all of a lane's vectors.
template <class Fill>
CKT_DEVICE void store_step(const Lane& lane, const arch::Words<16>* vectors, arch::Lds lds,
                           uint32_t base) {
  CKT_UNROLL
  for (int pass = 0; pass < Fill::kPasses; ++pass) {
    Fill::store(lane, pass, vectors + pass * Fill::kDepths, lds, base);
  }
}

}  // namespace ckt::wave
