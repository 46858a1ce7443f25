// Operand loaders bring one step of depth of a tile from global memory into LDS: `fetch` starts the
// loads into registers, and `commit` stores them.
//
// The step at the end of the depth, which may be ragged, is fetched first. Later fetches need no
// edge test, and those past the last step give zeros, so main loops prefetch without a branch.
#pragma once

#include "ckt/wave/config.hpp"

namespace ckt::wave {

// The rows of an operand that one block reads. For B, a "row" is a column of the result.
template <class T>
struct OperandWindow {
  const T* origin;
  int64_t row_stride;
  int64_t depth_stride;
  int rows;
};

struct Steps {
  int count;         // At least one, even with no depth.
  int ragged_depth;  // Of the last step.

  template <int kDepth>
  CKT_DEVICE static Steps of(int64_t depth) {
    const uint64_t whole = static_cast<uint64_t>(larger<int64_t>(depth - 1, 0)) / kDepth;
    return {static_cast<int>(whole) + 1, static_cast<int>(depth - whole * kDepth)};
  }
};

// Where each step starts. It is the same in all lanes, and so costs only scalar instructions.
template <class T, int kDepth>
class StepCursor {
 public:
  CKT_DEVICE StepCursor(const OperandWindow<T>& window, Steps steps)
      : next_(window.origin), stride_(window.depth_stride * kDepth), left_(steps.count - 1) {}

  // Valid before the first call of next().
  CKT_DEVICE const T* ragged() const { return next_ + left_ * stride_; }
  CKT_DEVICE bool has_next() const { return left_ > 0; }

  CKT_DEVICE const T* next() {
    const T* step = next_;
    next_ += stride_;
    --left_;
    return step;
  }

 private:
  const T* next_;
  int64_t stride_;
  int left_;
};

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

// Range-checked 128-bit loads at offsets fixed for the whole depth; only the buffer's base moves.
// The planner sees to it that offsets are below 2^31, and that no vector straddles an edge.
template <class T, int kDepth, int kLoads>
class VectorSource {
 public:
  struct Staged {
    arch::Words<16> vectors[kLoads];
  };

  CKT_DEVICE VectorSource(const OperandWindow<T>& window, Steps steps)
      : cursor_(window, steps), ragged_depth_(steps.ragged_depth) {}

  CKT_DEVICE void place(int load, bool inside, uint32_t element, int depth) {
    offsets_[load] = inside ? element * uint32_t{sizeof(T)} : kOutside;
    ragged_offsets_[load] = depth < ragged_depth_ ? offsets_[load] : kOutside;
  }

  // Calls action(load, buffer, offset) for each load of a step.
  template <bool kFirst, class Action>
  CKT_DEVICE void for_each_load(Action action) {
    const uint32_t bytes = kFirst || cursor_.has_next() ? kOutside : 0;
    const arch::Buffer buffer{kFirst ? cursor_.ragged() : cursor_.next(), bytes};
    CKT_UNROLL
    for (int i = 0; i < kLoads; ++i) action(i, buffer, kFirst ? ragged_offsets_[i] : offsets_[i]);
  }

  template <bool kFirst>
  CKT_DEVICE void fetch(Staged& staged) {
    for_each_load<kFirst>([&](int load, arch::Buffer buffer, uint32_t offset) {
      staged.vectors[load] = arch::buffer_load(buffer, offset);
    });
  }

 private:
  static constexpr uint32_t kOutside = 1u << 31;
  StepCursor<T, kDepth> cursor_;
  int ragged_depth_;
  uint32_t offsets_[kLoads];
  uint32_t ragged_offsets_[kLoads];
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
      source_.place(pass, static_cast<int>(row) < window.rows,
                    row * static_cast<uint32_t>(window.row_stride) + depth, depth);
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
  static constexpr int kAbreast = kRows / kPatchRows % 4 == 0 ? 4 : 2;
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
    for (int i = 0; i < kStoreBytes / 4; ++i) {
      if constexpr (sizeof(T) == 4) {
        words[i] = patch[i][r];
      } else {
        words[i] = arch::pair_halves(patch[2 * i][r / 2], patch[2 * i + 1][r / 2], r % 2);
      }
    }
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

// A's and B's loaders as one, which is what a pipeline drives.
template <class Shape, class LoaderA, class LoaderB>
struct LoaderPair {
  LoaderA a;
  LoaderB b;

  struct Staged {
    typename LoaderA::Staged a;
    typename LoaderB::Staged b;
  };
  static constexpr int kLoads = LoaderA::kLoads + LoaderB::kLoads;
  static constexpr int kStores = LoaderA::kStores + LoaderB::kStores;

  template <bool kFirst = false>
  CKT_DEVICE void fetch(Staged& staged) {
    a.template fetch<kFirst>(staged.a);
    b.template fetch<kFirst>(staged.b);
  }

  CKT_DEVICE void commit(const Staged& staged, arch::Lds lds, uint32_t stage) const {
    a.commit(staged.a, lds, stage);
    b.commit(staged.b, lds, stage + Shape::kOffsetOfB);
  }

  template <bool kFirst = false>
  CKT_DEVICE void fetch_to_lds(arch::Lds lds, uint32_t stage) {
    a.template fetch_to_lds<kFirst>(lds, stage);
    b.template fetch_to_lds<kFirst>(lds, stage + Shape::kOffsetOfB);
  }

  // Waits until only the latest kPending calls of fetch_to_lds are in flight.
  template <int kPending>
  CKT_DEVICE void wait_for_steps() const {
    arch::wait_for_async_loads<kPending * kLoads>();
  }
};

}  // namespace ckt::wave
