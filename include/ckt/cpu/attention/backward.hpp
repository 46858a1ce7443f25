// The backward pass. A chunk of rows is packed once, and then meets each block of keys. Every
// gradient is summed tile by tile in one order, whichever of the others its task also finds.
#pragma once

#include "ckt/cpu/attention/softmax.hpp"

namespace ckt::cpu::CKT_CPU_ISA::attention {

// Rounds each row's floats to words, in place.
CKT_INLINE void narrow_rows([[maybe_unused]] const Matrix matrix, [[maybe_unused]] int rows,
                            [[maybe_unused]] int columns) {
#if defined(CKT_CPU_AVX512_BF16)
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; column += 2 * kLanes) {
      const float* const from = matrix.at(row, column);
      store(matrix.at(row, column / 2), round_to_pairs(load(from), load(from + kLanes)));
    }
  }
#endif
}

class Backward {
 public:
  explicit Backward(const BackwardTask& task)
      : task_(task),
        problem_(*task.problem),
        size_(problem_.head_size),
        v_size_(problem_.v_head_size),
        tile_count_(static_cast<int>(
            smaller<int64_t>(ceil_div(task.end_row - task.first_row, kTileWidth),
                             kChunkFloats / kTileWidth / width_of(larger(size_, v_size_))))),
        memory_(Scratch::task, lay_out(Carver())) {
    lay_out(Carver(memory_.data()));
  }

  void run() {
    [[maybe_unused]] const HeldTiles tiles;
    clear(dk_, summed_keys());
    clear(dv_, summed_keys());
    for (int64_t first = task_.first_row; first < task_.end_row;) {
      const int64_t end = smaller<int64_t>(first + tile_count_ * kTileWidth, task_.end_row);
      const int count = static_cast<int>(ceil_div(end - first, kTileWidth));
      for (int i = 0; i < count; ++i) start(tiles_[i], i, first + i * kTileWidth);
      const map::Span keys = widened(task_.keys_of(first, end), kGroupRows);
      for (origin_ = keys.begin & -kBlockKeys; origin_ < keys.end; origin_ += kBlockKeys) {
        const map::Span block = {origin_, origin_ + kBlockKeys};
        pack_block(common(keys, block));
        for (int i = 0; i < count; ++i) differentiate(tiles_[i], block);
      }
      for (int i = 0; task_.writes_dq && i < count; ++i) write_dq(tiles_[i]);
      first = end;
    }
    if (!task_.writes_dk_dv) return;
    write_keys(task_.gradients->dk, size_, dk_, problem_.scale);
    write_keys(task_.gradients->dv, v_size_, dv_, problem_.dropout.kept_scale);
  }

 private:
  // Both are the depth of a product, and the matrix unit needs more to repay moving its sums.
  static constexpr int kBlockKeys = kHasPairs ? 128 : 64;
  static constexpr int kTileWidth = kHasPairs ? 128 : 64;
  static_assert(kBackwardUnit % kBlockKeys == 0 && kBackwardUnit % kTileWidth == 0);
  static constexpr int kHalfWidth = kTileWidth / 2;
  static_assert(kHalfWidth % kTileColumns == 0);
  // The extra cache line puts a column's vectors in different cache sets.
  static constexpr int kTilePitch = kTileWidth + kCacheLineFloats;
  // The elements of q in a chunk.
  static constexpr int kChunkFloats = 64 * 1024;

  struct Lanes {
    Vector lse, excess, delta;
    RowLanes rows;
  };

  struct Tile {
    Lanes lanes[kTileWidth / kLanes];
    int64_t first_row;
    int rows, columns;  // Those that exist, and those that are multiplied.
    map::Span keys, keys_of_halves[2];
    Matrix q_across, dout_across, dq;  // By word or column, then row.
    Matrix q_down, dout_down;          // By word of rows, then column.
  };

  CKT_INLINE int64_t summed_keys() const {
    return task_.writes_dk_dv ? round_up(task_.keys.end - task_.keys.begin, kRowUnit) : 0;
  }

  void lay_out_tile(Tile& tile, Carver& carver) const {
    const int words = task_.writes_dk_dv ? kTileWidth / kPerOperandWord : 0;
    tile.q_across = carver.matrix(pitch_of(size_), kTilePitch);
    tile.dout_across = carver.matrix(pitch_of(v_size_), kTilePitch);
    tile.dq = carver.matrix(task_.writes_dq ? width_of(size_) : 0, kTilePitch);
    tile.q_down = carver.matrix(words, padded(size_));
    tile.dout_down = carver.matrix(words, padded(v_size_));
  }

  // An odd number of cache lines.
  CKT_INLINE static int padded(int size) {
    return round_up(width_of(size), kCacheLineFloats) | kCacheLineFloats;
  }

  int64_t lay_out(Carver carver) {
    Tile tile;
    Carver of_tile;
    lay_out_tile(tile, of_tile);
    tile_floats_ = of_tile.floats();
    tiles_ = carver.take<Tile>(tile_count_);
    tile_memory_ = carver.take(tile_count_ * tile_floats_);
    staging_ = carver.take(kTileWidth * width_of(larger(size_, v_size_)));
    weights_ = carver.matrix(kBlockKeys, kTilePitch);
    gradients_ = carver.matrix(kBlockKeys, kTilePitch);
    cap_slopes_ = carver.matrix(problem_.softcap != 0 ? kBlockKeys : 0, kTilePitch);
    k_ = carver.matrix(kBlockKeys, pitch_of(size_));
    v_ = carver.matrix(kBlockKeys, pitch_of(v_size_));
    k_across_ = carver.matrix(width_of(size_), kBlockKeys / kPerOperandWord);
    dk_ = carver.matrix(summed_keys(), padded(size_));
    dv_ = carver.matrix(summed_keys(), padded(v_size_));
    return carver.floats();
  }

  void start(Tile& tile, int index, int64_t first) const {
    Carver carver(tile_memory_ + index * tile_floats_);
    lay_out_tile(tile, carver);
    tile.first_row = first;
    tile.rows = static_cast<int>(smaller<int64_t>(kTileWidth, task_.end_row - first));
    tile.columns = round_up(tile.rows, kTileColumns);
    tile.keys = widened(task_.keys_of(first, first + tile.rows), kRowUnit);
    const int64_t middle = first + smaller(tile.rows, kHalfWidth);
    tile.keys_of_halves[0] = widened(task_.keys_of(first, middle), kRowUnit);
    tile.keys_of_halves[1] = tile.rows > kHalfWidth
                                 ? widened(task_.keys_of(middle, first + tile.rows), kRowUnit)
                                 : tile.keys_of_halves[0];
    if (task_.writes_dq) clear(tile.dq, width_of(size_));
    if (tile.keys.is_empty() && !task_.writes_dq) return;
    for (int j = 0; j < tile.columns / kLanes; ++j) {
      Lanes& lanes = tile.lanes[j];
      lanes.rows.set(task_, first + j * kLanes);
      lanes.lse = broadcast(kInfinity);
      lanes.excess = lanes.delta = Vector{};
      for (int lane = 0; lane < lanes.rows.count; ++lane) {
        const int64_t place = task_.place_of(lanes.rows.query[lane], lanes.rows.head[lane]);
        lanes.lse[lane] = task_.statistics.lse[place];
        lanes.excess[lane] = task_.statistics.excess[place];
        lanes.delta[lane] = task_.statistics.delta[place];
      }
    }
    if (tile.keys.is_empty()) return;
    pack_rows(problem_.q, size_, tile, tile.q_across, tile.q_down);
    pack_rows(task_.gradients->dout, v_size_, tile, tile.dout_across, tile.dout_down);
  }

  void pack_rows(const TensorRef& tensor, int size, const Tile& tile, const Matrix& across,
                 const Matrix& down) const {
    const Matrix rows = {staging_, pitch_of(size)};
    read_rows(tensor, size, task_, tile.first_row, tile.columns, rows);
    transpose_words(rows, tile.columns, pitch_of(size), across);
    if (task_.writes_dk_dv) stack_rows(rows, tile.columns, size, down);
  }

  void pack_block(map::Span keys) const {
    read_keys(problem_.k, size_, task_, keys, part_of(k_, keys.begin - origin_));
    read_keys(problem_.v, v_size_, task_, keys, part_of(v_, keys.begin - origin_));
    for (int key = keys.begin; task_.writes_dq && key < keys.end; key += kGroupRows) {
      transpose_group(part_of(k_, key - origin_), size_,
                      part_of(k_across_, 0, (key - origin_) / kPerOperandWord));
    }
  }

  // From q.k and dout.v to the probabilities that were kept, and the scores' gradients.
  void differentiate_softmax(const Lanes& lanes, int column, map::Span keys) const {
    const Column weights = {weights_.at(0, column), kTilePitch, keys};
    const Column gradients = {gradients_.at(0, column), kTilePitch, keys};
    const bool is_plain = has_plain_scores(problem_);
    if (!is_plain) scale_and_cap(task_, lanes.rows, weights);
    if (const float cap = problem_.softcap; cap != 0) {
      for (int key = keys.begin; key < keys.end; ++key) {
        const Vector ratio = load(weights.at(key)) / cap;
        store(cap_slopes_.at(key - keys.begin, column), 1 - ratio * ratio);
      }
    }
    add_terms_and_mask(task_, lanes.rows, weights);
    drop(task_, lanes.rows, gradients);
    const Vector lse = lanes.lse, excess = lanes.excess, delta = lanes.delta;
    const Vector kept_scale = broadcast(problem_.dropout.kept_scale);
    const Vector scale = broadcast(is_plain ? scale_of(problem_) : 1);
    constexpr int kTogether = 4;
    static_assert(kRowUnit % kTogether == 0);
    for (int key = keys.begin; key < keys.end; key += kTogether) {
      float *const weight = weights.at(key), *const gradient = gradients.at(key);
      Vector x[kTogether];
      CKT_CPU_UNROLL
      for (int i = 0; i < kTogether; ++i) {
        // The score is rounded, as it was when the statistics were found.
        const Vector score = in_register(load(weight + i * kTilePitch) * scale);
        // An lse that is not these scores' may ask for anything.
        x[i] = lesser_of(broadcast(126), (score - lse) * math::kLog2E - excess);
      }
      raise_two_to(x);
      CKT_CPU_UNROLL
      for (int i = 0; i < kTogether; ++i) {
        const Vector change = x[i] * (load(gradient + i * kTilePitch) * kept_scale - delta);
        store(weight + i * kTilePitch, x[i]);
        store(gradient + i * kTilePitch, x[i] == 0 ? Vector{} : change);
      }
    }
    if (task_.writes_dk_dv) drop(task_, lanes.rows, weights);
  }

  void multiply(const MatrixProduct& product) { attention::multiply(product, fetches_); }

  // On a mask's edge, each half of the tile meets only its own keys.
  void differentiate(const Tile& tile, map::Span block) {
    const map::Span keys = common(tile.keys, block);
    if (keys.is_empty()) return;
    const map::Span left = common(tile.keys_of_halves[0], block),
                    right = common(tile.keys_of_halves[1], block);
    const int spared = 2 * (keys.end - keys.begin) - larger(left.end - left.begin, 0) -
                       larger(right.end - right.begin, 0);
    if (spared < kHalfWidth / 2) return differentiate(tile, 0, tile.columns, keys);
    differentiate(tile, 0, kHalfWidth, left);
    differentiate(tile, kHalfWidth, tile.columns - kHalfWidth, right);
  }

  void differentiate(const Tile& tile, int column, int columns, map::Span keys) {
    if (keys.is_empty()) return;
    const int count = keys.end - keys.begin, first = keys.begin - origin_;
    multiply({part_of(k_, first), part_of(tile.q_across, 0, column), weights_, count, columns,
              words_of(size_), false});
    multiply({part_of(v_, first), part_of(tile.dout_across, 0, column), gradients_, count, columns,
              words_of(v_size_), false});
    for (int j = 0; j < columns / kLanes; ++j) {
      differentiate_softmax(tile.lanes[column / kLanes + j], j * kLanes, keys);
    }
    if (task_.observe) {
      return task_.observe(task_.observer, {gradients_.data,
                                            kTilePitch,
                                            tile.first_row + column,
                                            smaller(tile.rows - column, columns),
                                            {keys.begin, smaller(keys.end, task_.keys.end)}});
    }
    for (int row = 0; problem_.softcap != 0 && row < count; ++row) {
      for (int j = 0; j < columns; j += kLanes) {
        store(gradients_.at(row, j), load(gradients_.at(row, j)) * load(cap_slopes_.at(row, j)));
      }
    }
    narrow_rows(gradients_, count, columns);
    if (task_.writes_dk_dv) {
      const int row = keys.begin - task_.keys.begin, words = columns / kPerOperandWord;
      const int word = column / kPerOperandWord;
      narrow_rows(weights_, count, columns);
      multiply({weights_, part_of(tile.dout_down, word), part_of(dv_, row), count,
                width_of(v_size_), words, true});
      multiply({gradients_, part_of(tile.q_down, word), part_of(dk_, row), count, width_of(size_),
                words, true});
    }
    if (task_.writes_dq) {
      if (kHasPairs) stack_rows(gradients_, count, columns, weights_);
      multiply({part_of(k_across_, 0, first / kPerOperandWord), kHasPairs ? weights_ : gradients_,
                part_of(tile.dq, 0, column), round_up(size_, kRowUnit), columns,
                count / kPerOperandWord, true});
    }
  }

  void write_dq(const Tile& tile) const {
    const TensorRef& dq = task_.gradients->dq;
    const Matrix sums = {staging_, width_of(size_)};
    float scales[kLanes];
    store(scales, broadcast(problem_.scale));
    for (int column = 0; column < tile.rows; column += kLanes) {
      const Lanes& lanes = tile.lanes[column / kLanes];
      transpose_words(part_of(tile.dq, 0, column), size_, kLanes, sums);
      // A row that sees no key still met other rows' keys, which may be NaN.
      for (int lane = 0; lane < lanes.rows.count; ++lane) {
        if (lanes.lse[lane] == kInfinity) clear(part_of(sums, lane), 1);
      }
      write_rows(dq, size_, task_, lanes.rows, sums, scales);
    }
  }

  void write_keys(const TensorRef& tensor, int size, const Matrix& sums, float factor) const {
    const map::Rows& place = task_.sequence.k;
    for (int key = task_.keys.begin; key < task_.keys.end; ++key) {
      char* const row = address_of(tensor, place.entry, task_.kv_head, place.first + key);
      write_rows(tensor, &row, 1, size, part_of(sums, key - task_.keys.begin), &factor);
    }
  }

  const BackwardTask& task_;
  const AttentionParams& problem_;
  const int size_, v_size_;
  const int tile_count_;  // Of a chunk.
  Tile* tiles_;
  float* tile_memory_;
  int64_t tile_floats_;
  float* staging_;
  Matrix weights_, gradients_, cap_slopes_;  // By key, then row.
  int origin_ = 0;                           // The block's first key.
  Matrix k_, v_, k_across_;
  Matrix dk_, dv_;
  FetchList fetches_;
  const Workspace memory_;
};

inline void backward(const BackwardTask& task) { Backward(task).run(); }

}  // namespace ckt::cpu::CKT_CPU_ISA::attention
