// The forward pass for many rows. A block of keys and values is packed once, and stays in the
// level-2 cache while each panel of the task's rows meets it.
#pragma once

#include "ckt/cpu/attention/softmax.hpp"

namespace ckt::cpu::CKT_CPU_ISA::attention {

class Forward {
 public:
  explicit Forward(const ForwardTask& task)
      : task_(task),
        problem_(*task.problem),
        weighing_(task),
        panel_count_(static_cast<int>(ceil_div(task.end_row - task.first_row, kTileColumns))) {
    lay_out(Carver(scratch(Scratch::task, lay_out(Carver()))));
  }

  void run() {
    for (int i = 0; i < panel_count_; ++i) start(panels_[i], i);
    const map::Span keys = widened(task_.keys_of(task_.first_row, task_.end_row), kGroupRows);
    [[maybe_unused]] const HeldTiles tiles;
    for (origin_ = keys.begin & -kBlockKeys; origin_ < keys.end; origin_ += kBlockKeys) {
      pack_block(common(keys, block()));
      attend_to_block();
    }
    for (int i = 0; i < panel_count_; ++i) finish(panels_[i], i);
  }

 private:
  // A panel's scores for a block take 16 KiB or less, so they stay in the level-1 cache.
  static constexpr int kBlockKeys = smaller(4096 / kTileColumns, 256);

  struct Panel {
    SoftmaxLanes lanes[kTileVectors];
    Matrix queries;  // By word, then row.
    Matrix sums;     // By column of v, then row.
    map::Span keys;
    bool has_sums;
  };

  // One panel's scores for the keys that it sees of the block.
  struct Tile {
    Panel* panel;
    float* scores;
    map::Span keys;

    CKT_INLINE int count() const { return keys.end - keys.begin; }
    CKT_INLINE Column column(int j) const { return {scores + j * kLanes, kTileColumns, keys}; }
  };

  int64_t lay_out(Carver carver) {
    const int size = problem_.head_size, v_size = problem_.v_head_size;
    panels_ = carver.take<Panel>(panel_count_);
    scores_ = carver.take((kHasMatrixUnit ? 2 : 1) * kBlockKeys * kTileColumns);
    staging_ = carver.take(kTileColumns * width_of(larger(size, v_size)));
    keys_ = carver.matrix(kBlockKeys, pitch_of(size));
    // The extra cache line keeps a transposition's stores in different cache sets.
    values_ = carver.matrix(width_of(v_size), kBlockKeys / kPerOperandWord + kCacheLineFloats);
    panel_floats_ = (pitch_of(size) + width_of(v_size)) * kTileColumns;
    panel_memory_ = carver.take(panel_count_ * panel_floats_);
    return carver.floats();
  }

  CKT_INLINE map::Span block() const { return {origin_, origin_ + kBlockKeys}; }

  void start(Panel& panel, int index) {
    const int64_t first = task_.first_row + index * kTileColumns;
    const int size = problem_.head_size;
    for (int j = 0; j < kTileVectors; ++j) panel.lanes[j].start(task_, first + j * kLanes);
    panel.queries = {panel_memory_ + index * panel_floats_, kTileColumns};
    panel.sums = part_of(panel.queries, pitch_of(size));
    panel.keys =
        widened(task_.keys_of(first, smaller(first + kTileColumns, task_.end_row)), kRowUnit);
    panel.has_sums = false;
    if (panel.keys.is_empty()) return;
    const Matrix rows = {staging_, pitch_of(size)};
    read_rows(problem_.q, size, task_, first, kTileColumns, rows);
    transpose_words(rows, kTileColumns, pitch_of(size), panel.queries);
  }

  void pack_block(map::Span keys) {
    read_keys(problem_.k, problem_.head_size, task_, keys, part_of(keys_, keys.begin - origin_));
    const int size = problem_.v_head_size;
    const Matrix rows = {staging_, pitch_of(size)};
    for (int key = keys.begin; key < keys.end; key += kGroupRows) {
      read_keys(problem_.v, size, task_, {key, key + kGroupRows}, rows);
      transpose_group(rows, size, part_of(values_, 0, (key - origin_) / kPerOperandWord));
    }
  }

  // The tile of the first panel from `panel` on that sees the block, or one with no panel.
  CKT_INLINE Tile next_tile(Panel* panel, float* scores) const {
    for (; panel != panels_ + panel_count_; ++panel) {
      const map::Span keys = common(panel->keys, block());
      if (!keys.is_empty()) return {panel, scores, keys};
    }
    return {};
  }

  CKT_INLINE MatrixProduct keys_by_queries(const Tile& tile) const {
    return {.a = part_of(keys_, tile.keys.begin - origin_),
            .b = tile.panel->queries,
            .sums = {tile.scores, kTileColumns},
            .rows = tile.count(),
            .columns = kTileColumns,
            .words = words_of(problem_.head_size),
            .accumulates = false};
  }

  CKT_INLINE MatrixProduct values_by_weights(const Tile& tile) const {
    return {.a = part_of(values_, 0, (tile.keys.begin - origin_) / kPerOperandWord),
            .b = {tile.scores, kPerOperandWord * kTileColumns},
            .sums = tile.panel->sums,
            .rows = round_up(problem_.v_head_size, kRowUnit),
            .columns = kTileColumns,
            .words = tile.count() / kPerOperandWord,
            .accumulates = tile.panel->has_sums};
  }

  void score(const Tile& tile) const {
    Panel& panel = *tile.panel;
    for (int j = 0; j < kTileVectors; ++j) {
      Vector factor;
      if (!panel.lanes[j].score(task_, weighing_, tile.column(j), factor)) continue;
      if (!panel.has_sums) continue;
      const Column sums = {panel.sums.at(0, j * kLanes), kTileColumns, {0, problem_.v_head_size}};
      sums.update(sums.keys, [factor](int, Vector values) { return values * factor; });
    }
  }

  void attend_to_block() {
#if defined(CKT_CPU_AMX_BF16)
    if (!weighing_.changes_weights) return attend_with_overlap();
#endif
    for (Tile tile = next_tile(panels_, scores_); tile.panel;
         tile = next_tile(tile.panel + 1, scores_)) {
      multiply(keys_by_queries(tile));
      score(tile);
      for (int j = 0; j < kTileVectors; ++j) {
        tile.panel->lanes[j].weigh<kHasPairs>(task_, weighing_, tile.column(j));
      }
      multiply(values_by_weights(tile));
      tile.panel->has_sums = true;
    }
  }

#if defined(CKT_CPU_AMX_BF16)
  // While the vector units weigh one tile, the matrix unit applies the weights of the one before,
  // and then puts the next one's products in their place.
  void attend_with_overlap() {
    float* spare = scores_ + kBlockKeys * kTileColumns;
    Tile before = {}, tile = next_tile(panels_, scores_);
    if (!tile.panel) return;
    multiply(keys_by_queries(tile));
    while (tile.panel) {
      const Tile next = next_tile(tile.panel + 1, spare);
      MatrixProduct products[2];
      int count = 0;
      if (before.panel) products[count++] = values_by_weights(before);
      if (next.panel) products[count++] = keys_by_queries(next);
      score(tile);
      weigh_during(products, count, tile);
      if (before.panel) before.panel->has_sums = true;
      spare = tile.scores;
      before = tile;
      tile = next;
    }
    multiply(values_by_weights(before));
    before.panel->has_sums = true;
  }

  __attribute__((noinline)) void weigh_during(const MatrixProduct* products, int count,
                                              const Tile& tile) const {
    SoftmaxLanes* const lanes = tile.panel->lanes;
    Weigher left = lanes[0].weigher(weighing_), right = lanes[1].weigher(weighing_);
    float* place = tile.scores;
    const auto weigh_until = [&](const float* end) CKT_CPU_INLINED {
#pragma GCC unroll 1
      for (; place < end; place += 2 * kTileColumns) {
        left.weigh_two<true>(place, kTileColumns);
        right.weigh_two<true>(place + kLanes, kTileColumns);
      }
    };
    int steps = 0;
    for (int i = 0; i < count; ++i) {
      steps += products[i].rows / kTileRows * (products[i].words / kLanes);
    }
    const int floats = tile.count() * kTileColumns, floats_per_step = floats / larger(steps, 1);
    const float* due = place;
    for (int i = 0; i < count; ++i) {
      multiply(products[i], [&]() CKT_CPU_INLINED { weigh_until(due += floats_per_step); });
    }
    weigh_until(tile.scores + floats);
    lanes[0].sum += left.sum;
    lanes[1].sum += right.sum;
  }
#endif

  void finish(const Panel& panel, int index) const {
    const Matrix rows = {staging_, width_of(problem_.v_head_size)};
    // The products left the last columns of a vector as they found them.
    const int written = panel.has_sums ? round_up(problem_.v_head_size, kRowUnit) : 0;
    clear(part_of(panel.sums, written), round_up(problem_.v_head_size, kLanes) - written);
    for (int j = 0; j < kTileVectors && panel.lanes[j].rows.count > 0; ++j) {
      transpose_words(part_of(panel.sums, 0, j * kLanes), problem_.v_head_size, kLanes, rows);
      finish_rows(task_, weighing_, panel.lanes[j],
                  task_.first_row + index * kTileColumns + j * kLanes, rows);
    }
  }

  const ForwardTask& task_;
  const AttentionParams& problem_;
  const Weighing weighing_;
  const int panel_count_;
  Panel* panels_;
  float* panel_memory_;
  int64_t panel_floats_;
  float* scores_;
  float* staging_;
  int origin_ = 0;  // The block's first key.
  Matrix keys_;     // By key, then word.
  Matrix values_;   // By column, then word of keys.
};

inline void forward(const ForwardTask& task) { Forward(task).run(); }

}  // namespace ckt::cpu::CKT_CPU_ISA::attention
