// Where the forward pass gets blocks of K and V. Both sources have the members that
// loads through registers need.
#pragma once

#include "ckt/wave/attention/forward_item.hpp"

namespace ckt::wave {

enum class Side { keys, values };

CKT_DEVICE const TensorRef& tensor_of(const AttentionParams& problem, Side side) {
  return side == Side::keys ? problem.k : problem.v;
}
CKT_DEVICE int columns_of(const AttentionParams& problem, Side side) {
  return side == Side::keys ? problem.head_size : problem.v_head_size;
}

// Evenly spaced vector rows.
template <class Shape>
struct DenseKeys {
  static constexpr uint32_t kLdsBytes = 0;

  const map::AttentionPlan& plan;
  const ForwardItem& item;
  arch::Lds lds;

  CKT_DEVICE void start() {}
  CKT_DEVICE void advance(int) {}

  template <Side kSide, class Loader>
  CKT_DEVICE void fetch(const Lane& lane, Loader& loader, int block) const {
    loader.fetch(lane, window<kSide>(block));
  }

  template <Side kSide>
  CKT_DEVICE RowWindow<typename Shape::Stored> window(int block) const {
    const int first = block * Shape::kKeys;
    const map::Rows& rows = item.sequence.k;
    return RowWindow<typename Shape::Stored>::of(
        tensor_of(plan.problem, kSide), rows.entry, item.kv_head, rows.first + first,
        item.keys_from(first), columns_of(plan.problem, kSide));
  }

  template <Side kSide, class Loader>
  CKT_DEVICE void commit(const Lane& lane, Loader& loader, const typename Loader::Tile& tile,
                         int) const {
    loader.commit(lane, tile);
  }
};

// Rows that may each lie in another page, and have a descale of their own.
//
// A few lanes look up each key once, ahead of need, and leave its row's offset and factor in a
// table in LDS. No load is under a condition, or the compiler would wait for all that are in
// flight: a key that may not be read stands in as the nearest that may, and is cleared on its way
// to LDS.
template <class Shape, bool kHasCache>
class GatheredKeys {
  using Stored = typename Shape::Stored;
  static constexpr int kKeys = Shape::kKeys;
  // A job is a wave's worth of one side's lines. The table has room for two blocks.
  static constexpr int kLines = round_up(kKeys, arch::kWaveSize);
  using Jobs = Deal<2 * kLines, Shape::kThreads>;
  // Each has an array of words, as 32 lines of wider entries would not fit the banks.
  enum class Field { low, high, factor };
  static constexpr int kFields = Shape::kIsFp8 ? 3 : 2;

 public:
  static constexpr uint32_t kLdsBytes = 2 * 2 * kFields * kLines * 4;

  CKT_DEVICE GatheredKeys(const map::AttentionPlan& plan, const ForwardItem& item, arch::Lds lds)
      : plan_(plan), item_(item), lds_(lds) {}

  // After this, the first two blocks can be fetched.
  CKT_DEVICE void start() {
    for_each_job([&](const map::AttentionPlan& plan, Pending& pending, Side side, int line) {
      pending.factor = 0;
      request_page(plan, pending, key_at(item_.blocks.begin, side, line));
    });
    CKT_KEEP_ROLLED
    for (int ahead = 2; ahead > 0; --ahead) advance(item_.blocks.begin - ahead);
    arch::block_barrier();
  }

  // Once `block` has been fetched. Past the next barrier, the block after it has its factors, and
  // the one after that can be fetched.
  CKT_DEVICE void advance(int block) {
    for_each_job([&](const map::AttentionPlan& plan, Pending& pending, Side side, int line) {
      const AttentionParams& problem = plan.problem;
      const TensorRef& tensor = tensor_of(problem, side);
      const Location at = locate(plan, key_at(block + 2, side, line), [&] {
        const int64_t low = static_cast<int32_t>(pending.page[0]);
        return problem.cache.pages.is_int64 ? bit_cast<int64_t>(pending.page) : low;
      });
      const int64_t offset = at.entry * tensor.entry_stride + item_.kv_head * tensor.head_stride +
                             at.row * tensor.row_stride;
      const auto halves = bit_cast<Array<uint32_t, 2>>(tensor.has_vector_rows ? offset : 0);
      write(Field::low, block, side, line, halves[0]);
      write(Field::high, block, side, line, halves[1]);
      if constexpr (Shape::kIsFp8) {
        write(Field::factor, block + 1, side, row_at(side, line),
              bit_cast<uint32_t>(pending.factor));
        const Descale& descale = descale_of(problem, side);
        const TensorRef& factors = descale.factors;
        pending.factor =
            arch::global_load(factors.data ? factors.row<const float>(at.entry, item_.kv_head,
                                                                      at.row >> descale.row_shift)
                                           : readable<float>(problem));
      }
      request_page(plan, pending, key_at(block + 3, side, line));
    });
  }

  template <Side kSide, class Loader>
  CKT_DEVICE void fetch(const Lane& lane, Loader& loader, int block) const {
    const TensorRef& tensor = tensor_of(plan_.problem, kSide);
    const auto* origin = tensor.has_vector_rows ? static_cast<const Stored*>(tensor.data)
                                                : readable<Stored>(plan_.problem);
    const int columns = tensor.has_vector_rows ? columns_of(plan_.problem, kSide) : 0;
    loader.gather(lane, [&](int line, int column) {
      const Array<uint32_t, 2> offset = {read(Field::low, block, kSide, line),
                                         read(Field::high, block, kSide, line)};
      const Stored* first = origin + (column < columns ? column : 0) + bit_cast<int64_t>(offset);
      return arch::global_load(reinterpret_cast<const arch::Words<16>*>(first));
    });
  }

  template <Side kSide, class Loader>
  CKT_DEVICE void commit(const Lane& lane, Loader& loader, const typename Loader::Tile& tile,
                         int block) const {
    const map::Span rows = item_.keys_from(block * kKeys);
    const int columns = columns_of(plan_.problem, kSide);
    if (kHasCache && CKT_RARELY(!tensor_of(plan_.problem, kSide).has_vector_rows)) {
      Loader::fill(Shape::lane(), tile, [&](int row, int column) {
        return rows.has(row) && column < columns ? element_at(kSide, block * kKeys + row, column)
                                                 : Stored{};
      });
      return;
    }
    if (rows.begin > 0 || rows.end < kKeys || columns < Loader::kTileColumns) {
      loader.clear_outside(Shape::lane(), rows, columns);
    }
    loader.commit(lane, tile);
  }

  // Multiplies each column by its key's factor, if that side has any.
  template <Side kSide>
  CKT_DEVICE void descale(typename Shape::Scores& scores, int block) const {
    if (!descale_of(plan_.problem, kSide).factors.data) return;
    scores.update(Shape::lane(), [&](float score, int, int column) {
      return score * bit_cast<float>(read(Field::factor, block, kSide, column));
    });
  }

 private:
  // Loads in flight for one line.
  struct Pending {
    Array<uint32_t, 2> page;  // The first word twice, if pages are int32.
    float factor;
  };

  struct Location {
    int64_t entry;
    int row;
  };

  CKT_DEVICE static const Descale& descale_of(const AttentionParams& problem, Side side) {
    return side == Side::keys ? problem.descale_k : problem.descale_v;
  }

  // For a load whose value is not needed.
  template <class T>
  CKT_DEVICE static const T* readable(const AttentionParams& problem) {
    return static_cast<const T*>(problem.q.data);
  }

  CKT_DEVICE static uint32_t place(Field field, int block, Side side, int line) {
    const int array =
        ((block & 1) * 2 + static_cast<int>(side)) * kFields + static_cast<int>(field);
    return Shape::kTableAt + (array * kLines + line) * 4;
  }
  CKT_DEVICE uint32_t read(Field field, int block, Side side, int line) const {
    return arch::lds_load<4>(lds_, place(field, block, side, line))[0];
  }
  CKT_DEVICE void write(Field field, int block, Side side, int line, uint32_t word) const {
    arch::lds_store<4>(lds_, place(field, block, side, line), arch::Words<4>{word});
  }
  // Lines are in the order of their loader, whose reads of the table then never conflict.
  CKT_DEVICE static int row_at(Side side, int line) {
    return side == Side::keys ? line : Shape::Layout::column_at_depth(line);
  }
  CKT_DEVICE int key_at(int block, Side side, int line) const {
    return larger(smaller(block * kKeys + row_at(side, line), item_.keys.end - 1),
                  item_.keys.begin);
  }

  template <class Job>
  CKT_DEVICE void for_each_job(Job job) {
    const Lane lane = Shape::lane();
    CKT_UNROLL
    for (int pass = 0; pass < Jobs::kPasses; ++pass) {
      if (!Jobs::takes_part(lane, pass)) break;
      const int number = pass * Shape::kWaves + lane.wave;
      job(arch::afresh(plan_), pending_[pass], static_cast<Side>(number % 2),
          number / 2 * arch::kWaveSize + lane.index);
    }
  }

  // As words, because widening an int32 would wait for it.
  CKT_DEVICE void request_page(const map::AttentionPlan& plan, Pending& pending, int key) const {
    if constexpr (kHasCache) {
      const Cache& cache = plan.problem.cache;
      const int is_wide = cache.pages.is_int64 != 0;
      const int64_t index = item_.sequence.k.entry * cache.pages_slot_stride +
                            plan.page_size.quotient(key) * cache.pages.stride;
      const uint32_t* words =
          cache.pages.data ? static_cast<const uint32_t*>(cache.pages.data) + index * (1 + is_wide)
                           : readable<uint32_t>(plan.problem);
      pending.page = {arch::global_load(words), arch::global_load(words + is_wide)};
    }
  }

  // page() is the key's entry in the page table.
  template <class Page>
  CKT_DEVICE Location locate(const map::AttentionPlan& plan, int key, Page page) const {
    const map::Rows& rows = item_.sequence.k;
    const Cache& cache = plan.problem.cache;
    if (!kHasCache || !cache.pages.data) return {rows.entry, rows.first + key};
    const int first_of_page = plan.page_size.quotient(key) * plan.page_size.divisor;
    return {map::clamped(page(), cache.entries - 1), key - first_of_page};
  }

  CKT_DEVICE Stored element_at(Side side, int key, int column) const {
    const map::AttentionPlan& plan = arch::afresh(plan_);
    const Location at = locate(plan, key, [&] {
      return map::entry_of_page(plan.problem.cache, item_.sequence.k.entry,
                                plan.page_size.quotient(key));
    });
    const TensorRef& tensor = tensor_of(plan.problem, side);
    return arch::global_load(tensor.row<const Stored>(at.entry, item_.kv_head, at.row) +
                             column * tensor.column_stride);
  }

  const map::AttentionPlan& plan_;
  const ForwardItem& item_;
  arch::Lds lds_;
  Pending pending_[Jobs::kPasses];
};

}  // namespace ckt::wave
