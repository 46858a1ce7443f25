// Operand loaders bring one step of depth of a tile from global memory into LDS: `fetch` starts the
// loads into registers, and `commit` stores them.
#pragma once

#include "ckt/wave/fills.hpp"
#include "ckt/wave/sources.hpp"

namespace ckt::wave {

// In vectors, along the depth or along the rows.
template <class Shape, int kRows, Contiguous kContiguous>
class Loader {
  using T = typename Shape::Element;
  using Fill = FillOf<Shape, kRows, kContiguous>;
  using Source = VectorSource<T, Shape::kDepth, Fill::kLoads>;

 public:
  using Staged = typename Source::Staged;
  static constexpr int kLoads = Fill::kLoads;
  static constexpr int kStores = Fill::kStores;

  CKT_DEVICE Loader(const OperandWindow<T>& window, Steps steps, const Lane& lane)
      : source_(window, steps), lane_(lane) {
    CKT_UNROLL
    for (int load = 0; load < kLoads; ++load) {
      const uint32_t item = Fill::item(lane, load / Fill::kDepths);
      const uint32_t row = Fill::row(item);
      const uint32_t depth = Fill::depth(item) + load % Fill::kDepths;
      source_.place(load, static_cast<int>(row) < window.rows,
                    kContiguous == Contiguous::depth
                        ? window.vector_at(row, depth)
                        : depth * static_cast<uint32_t>(window.depth_stride) + row,
                    depth);
    }
  }

  template <bool kFirst>
  CKT_DEVICE void fetch(Staged& staged) {
    source_.template fetch<kFirst>(staged);
  }

  CKT_DEVICE void commit(const Staged& staged, arch::Lds lds, uint32_t base) const {
    store_step<Fill>(lane_, staged.vectors, lds, base);
  }

  template <bool kFirst>
  CKT_DEVICE void fetch_to_lds(arch::Lds lds, uint32_t base) {
    source_.template for_each_load<kFirst>([&](int pass, auto buffer, uint32_t offset) {
      Fill::load_to_lds(lane_, pass, buffer, offset, lds, base);
    });
  }

 private:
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
      const auto vector = bit_cast<arch::Words<16>>(staged.runs[pass]);
      Fill::store(lane_, pass, &vector, lds, base);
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
