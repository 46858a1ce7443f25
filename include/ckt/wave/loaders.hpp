// Operand loaders bring one step of depth of a tile from global memory into LDS: `fetch` starts the
// loads into registers, and `commit` stores them.
#pragma once

#include "ckt/wave/sources.hpp"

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
};

// Lanes fill LDS in its own order, and the swizzle goes on the global address. The stores cannot
// conflict, and loads that go straight to LDS have no other order.
template <class Shape, int kRows>
struct LinearFill : Deal<kRows * Shape::kRowBytes / kVectorBytes, Shape::kThreads> {
  static constexpr int kVectorsPerRow = Shape::kRowBytes / kVectorBytes;

  CKT_DEVICE static uint32_t row(uint32_t item) { return item / kVectorsPerRow; }
  CKT_DEVICE static uint32_t depth(uint32_t item) {
    return Shape::Rows::permute(row(item), item % kVectorsPerRow * kVectorBytes) /
           sizeof(typename Shape::Element);
  }

  CKT_DEVICE static void store(const Lane& lane, int pass, arch::Words<16> vector, arch::Lds lds,
                               uint32_t base) {
    if (LinearFill::takes_part(lane, pass)) {
      arch::lds_store<16>(lds, base + LinearFill::item(lane, pass) * kVectorBytes, vector);
    }
  }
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

template <class Shape, int kRows, Contiguous kContiguous>
class Loader;

template <class Shape, int kRows>
class Loader<Shape, kRows, Contiguous::depth> {
  using T = typename Shape::Element;
  using Fill = LinearFill<Shape, kRows>;
  using Source = VectorSource<T, Shape::kDepth, Fill::kPasses>;

 public:
  using Staged = typename Source::Staged;
  static constexpr int kLoads = Fill::kPasses;
  static constexpr int kStores = Fill::kPasses;

  CKT_DEVICE Loader(const OperandWindow<T>& window, Steps steps, const Lane& lane)
      : source_(window, steps), lane_(lane) {
    CKT_UNROLL
    for (int pass = 0; pass < kLoads; ++pass) {
      const uint32_t row = Fill::row(Fill::item(lane, pass));
      const uint32_t depth = Fill::depth(Fill::item(lane, pass));
      source_.place(pass, static_cast<int>(row) < window.rows, window.vector_at(row, depth), depth);
    }
  }

  template <bool kFirst>
  CKT_DEVICE void fetch(Staged& staged) {
    source_.template fetch<kFirst>(staged);
  }

  CKT_DEVICE void commit(const Staged& staged, arch::Lds lds, uint32_t base) const {
    CKT_UNROLL
    for (int pass = 0; pass < kStores; ++pass) {
      Fill::store(lane_, pass, staged.vectors[pass], lds, base);
    }
  }

  template <bool kFirst>
  CKT_DEVICE void fetch_to_lds(arch::Lds lds, uint32_t base) {
    static_assert(kLoads * Shape::kThreads == kRows * Fill::kVectorsPerRow);
    source_.template for_each_load<kFirst>([&](int pass, auto buffer, uint32_t offset) {
      const uint32_t first_item = pass * Shape::kThreads + lane_.wave * arch::kWaveSize;
      arch::buffer_load_to_lds(buffer, offset, lds, base + first_item * kVectorBytes);
    });
  }

 private:
  Source source_;
  Lane lane_;
};

// A lane loads one vector of rows at each of a few depths, and transposes that patch in registers.
template <class Shape, int kRows>
class Loader<Shape, kRows, Contiguous::rows> {
  using T = typename Shape::Element;
  static constexpr int kPatchRows = kVectorBytes / sizeof(T);
  static constexpr int kVectors = kRows / kPatchRows * Shape::kDepth;
  // As deep as keeps all threads busy, and no less than one word.
  static constexpr int kPatchDepth = [] {
    int depth = kPatchRows;
    while (depth * sizeof(T) > 4 && kVectors % (depth * Shape::kThreads) != 0) depth /= 2;
    return depth;
  }();
  static constexpr int kStoreBytes = kPatchDepth * sizeof(T);
  using Patches = Deal<kVectors / kPatchDepth, Shape::kThreads>;

  // Four lanes side by side read 64 contiguous bytes; more would crowd the same LDS banks.
  static constexpr int kAbreast = smaller(kRows / kPatchRows & -(kRows / kPatchRows), 4);
  static constexpr int kPatchesDeep = Shape::kDepth / kPatchDepth;
  CKT_DEVICE static uint32_t row(uint32_t item) {
    return (item / (kAbreast * kPatchesDeep) * kAbreast + item % kAbreast) * kPatchRows;
  }
  CKT_DEVICE static uint32_t depth(uint32_t item) {
    return item / kAbreast % kPatchesDeep * kPatchDepth;
  }

 public:
  static constexpr int kLoads = Patches::kPasses * kPatchDepth;
  static constexpr int kStores = Patches::kPasses * kPatchRows;
  using Source = VectorSource<T, Shape::kDepth, kLoads>;
  using Staged = typename Source::Staged;

  CKT_DEVICE Loader(const OperandWindow<T>& window, Steps steps, const Lane& lane)
      : source_(window, steps), lane_(lane) {
    CKT_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      const uint32_t item = Patches::item(lane, load / kPatchDepth);
      const uint32_t k = depth(item) + load % kPatchDepth;
      source_.place(load, static_cast<int>(row(item)) < window.rows,
                    k * static_cast<uint32_t>(window.depth_stride) + row(item), k);
    }
  }

  template <bool kFirst>
  CKT_DEVICE void fetch(Staged& staged) {
    source_.template fetch<kFirst>(staged);
  }

  CKT_DEVICE void commit(const Staged& staged, arch::Lds lds, uint32_t base) const {
    CKT_UNROLL
    for (int pass = 0; pass < Patches::kPasses; ++pass) {
      if (!Patches::takes_part(lane_, pass)) break;
      const uint32_t item = Patches::item(lane_, pass);
      CKT_UNROLL
      for (int r = 0; r < kPatchRows; ++r) {
        arch::lds_store<kStoreBytes>(
            lds, base + Shape::Rows::offset(row(item) + r, depth(item) * sizeof(T)),
            row_of_patch(&staged.vectors[pass * kPatchDepth], r));
      }
    }
  }

 private:
  CKT_DEVICE static arch::Words<kStoreBytes> row_of_patch(const arch::Words<16>* patch, int r) {
    arch::Words<kStoreBytes> words;
    CKT_UNROLL
    for (int i = 0; i < kStoreBytes / 4; ++i) words[i] = word_of_column<T>(patch, r, i);
    return words;
  }

  Source source_;
  Lane lane_;
};

// Element by element, through 64-bit addresses: any strides and any alignment.
template <class Shape, int kRows>
class Loader<Shape, kRows, Contiguous::neither> {
  using T = typename Shape::Element;
  using Fill = LinearFill<Shape, kRows>;
  static constexpr int kRun = kVectorBytes / sizeof(T);

 public:
  struct Staged {
    Array<T, kRun> runs[Fill::kPasses];
  };
  // The loads are behind a branch, out of the reach of scheduling hints.
  static constexpr int kLoads = 0;
  static constexpr int kStores = Fill::kPasses;

  CKT_DEVICE Loader(const OperandWindow<T>& window, Steps steps, const Lane& lane)
      : cursor_(window, steps),
        depth_stride_(window.depth_stride),
        ragged_depth_(steps.ragged_depth),
        lane_(lane) {
    CKT_UNROLL
    for (int pass = 0; pass < Fill::kPasses; ++pass) {
      // Rows past the edge repeat the last one; their sums are never stored.
      const uint32_t item = Fill::item(lane, pass);
      offsets_[pass] = smaller<int>(Fill::row(item), window.rows - 1) * window.row_stride +
                       Fill::depth(item) * window.depth_stride;
    }
  }

  template <bool kFirst>
  CKT_DEVICE void fetch(Staged& staged) {
    staged = {};
    if (!kFirst && !cursor_.has_next()) return;
    const T* step = kFirst ? cursor_.ragged() : cursor_.next();
    CKT_UNROLL
    for (int pass = 0; pass < Fill::kPasses; ++pass) {
      const int depth = Fill::depth(Fill::item(lane_, pass));
      const T* element = step + offsets_[pass];
      CKT_UNROLL
      for (int i = 0; i < kRun; ++i, element += depth_stride_) {
        if (!kFirst || depth + i < ragged_depth_) staged.runs[pass][i] = arch::global_load(element);
      }
    }
  }

  CKT_DEVICE void commit(const Staged& staged, arch::Lds lds, uint32_t base) const {
    CKT_UNROLL
    for (int pass = 0; pass < kStores; ++pass) {
      Fill::store(lane_, pass, bit_cast<arch::Words<16>>(staged.runs[pass]), lds, base);
    }
  }

 private:
  StepCursor<T, Shape::kDepth> cursor_;
  int64_t depth_stride_;
  int ragged_depth_;
  Lane lane_;
  int64_t offsets_[Fill::kPasses];
};

// Each lane loads the very pieces of B that it gives to the matrix unit, in WaveTile's order.
// There is nothing to store.
template <class Shape>
class RegisterLoader {
  using T = typename Shape::Element;
  using Unit = typename Shape::Unit;
  static_assert(Shape::kPieceBytes == kVectorBytes);
  static constexpr int kLines = Shape::kFragmentsN * Unit::kRowsB;

 public:
  static constexpr int kLoads = Shape::kSlices * kLines * Shape::kPieces;
  static constexpr int kStores = 0;
  using Source = VectorSource<T, Shape::kDepth, kLoads>;
  using Staged = typename Source::Staged;

  CKT_DEVICE RegisterLoader(const OperandWindow<T>& window, Steps steps, const Lane& lane)
      : source_(window, steps) {
    CKT_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      const int line = load / Shape::kPieces % kLines;
      const int row = Shape::first_column(lane.wave) + line / Unit::kRowsB * Shape::kFragment +
                      Unit::b_row(lane.index, line % Unit::kRowsB);
      const int slice = load / Shape::kPieces / kLines;
      const uint32_t depth =
          Shape::byte_of_piece(lane.index, slice, load % Shape::kPieces) / sizeof(T);
      source_.place(load, row < window.rows, window.vector_at(row, depth), depth);
    }
  }

  template <bool kFirst>
  CKT_DEVICE void fetch(Staged& staged) {
    source_.template fetch<kFirst>(staged);
  }

  CKT_DEVICE void commit(const Staged&, arch::Lds, uint32_t) const {}

 private:
  Source source_;
};

}  // namespace ckt::wave
