// The forward pass for many rows. A block of keys and values is packed once, and stays in the
// level-2 cache while each panel of the task's rows meets it.
#pragma once

#include "ckt/cpu/attention/overlap.hpp"
#include "ckt/cpu/attention/results.hpp"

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
    const map::Span keys = task_.keys_of(task_.first_row, task_.end_row);
    if (keys.is_empty()) return;
    [[maybe_unused]] const HeldTiles tiles;
    for (origin_ = keys.begin & -kBlockKeys; origin_ < keys.end; origin_ += kBlockKeys) {
      pack_block(widened(common(keys, block()), kGroupRows));
      plan_fetches(common(keys, {block().end, block().end + kBlockKeys}));
      attend_to_block();
    }
  }

 private:
  // A panel's scores for a block take 16 KiB or less, so they stay in the level-1 cache.
  static constexpr int kBlockKeys = smaller(4096 / kTileColumns, 256);

  struct Panel {
    SoftmaxLanes lanes[kTileVectors];
    Matrix queries;  // By word, then row.
    Matrix sums;     // By column of v, then row.
    int64_t first_row;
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

  void start(Panel& panel, int index) const {
    const int64_t first = panel.first_row = task_.first_row + index * kTileColumns;
    for (int j = 0; j < kTileVectors; ++j) panel.lanes[j].start(task_, first + j * kLanes);
    panel.queries = {panel_memory_ + index * panel_floats_, kTileColumns};
    panel.sums = part_of(panel.queries, pitch_of(problem_.head_size));
    panel.keys =
        widened(task_.keys_of(first, smaller(first + kTileColumns, task_.end_row)), kRowUnit);
    panel.has_sums = false;
    if (panel.keys.is_empty()) finish(panel);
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

  // Each tile of this block fetches a share of the next.
  void plan_fetches(map::Span next_keys) {
    int tiles = 0;
    for (int i = 0; i < panel_count_; ++i) tiles += !common(panels_[i].keys, block()).is_empty();
    unfetched_ = next_keys;
    keys_per_fetch_ = ceil_div(kBlockKeys, larger(tiles, 1));
  }

  // A panel's queries are read just before its first tile, and its results are written just after
  // its last. They are fetched a tile ahead, as the bias is.
  void list_fetches(const Panel* unread, const Panel* unwritten, int steps) {
    fetches_.clear();
    if (unread < panels_ + panel_count_ && unread->keys.begin < block().end) {
      if (!unread->has_sums) {
        fetch_rows(fetches_, problem_.q, problem_.head_size, task_, unread->first_row,
                   kTileColumns);
      }
      for (const SoftmaxLanes& lanes : unread->lanes) {
        fetch_bias(fetches_, task_, lanes.rows, common(unread->keys, block()));
      }
    }
    if (unwritten->keys.end <= block().end && !task_.partial.data) {
      fetch_rows(fetches_, problem_.out, problem_.v_head_size, task_, unwritten->first_row,
                 kTileColumns);
    }
    const int end = smaller(unfetched_.begin + keys_per_fetch_, unfetched_.end);
    fetch_keys(fetches_, task_, {unfetched_.begin, end});
    unfetched_.begin = end;
    fetches_.spread_over(steps);
  }

  void before_products(const Panel& panel) const {
    if (panel.has_sums) return;
    const Matrix rows = {staging_, pitch_of(problem_.head_size)};
    read_rows(problem_.q, problem_.head_size, task_, panel.first_row, kTileColumns, rows);
    transpose_words(rows, kTileColumns, pitch_of(problem_.head_size), panel.queries);
  }

  void after_products(Panel& panel) const {
    panel.has_sums = true;
    if (panel.keys.end <= block().end) finish(panel);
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

  void weigh(const Tile& tile) const {
    for (int j = 0; j < kTileVectors; ++j) {
      tile.panel->lanes[j].weigh<kHasPairs>(task_, weighing_, tile.column(j));
    }
  }

#if defined(CKT_CPU_AMX_BF16)
  // While the vector units weigh one tile, the matrix unit applies the weights of the one before,
  // and then puts the next one's products in their place.
  void attend_to_block() {
    const FlushedResults flushed;
    float* const spare = scores_ + kBlockKeys * kTileColumns;
    for (Tile before = {}, tile = {}, next = next_tile(panels_, scores_);
         before.panel || tile.panel || next.panel;) {
      MatrixProduct products[2];
      int count = 0, steps = 0;
      if (before.panel) products[count++] = values_by_weights(before);
      if (next.panel) {
        before_products(*next.panel);
        products[count++] = keys_by_queries(next);
      }
      for (int i = 0; i < count; ++i) steps += products[i].steps();
      fetches_.clear();
      bool overlaps = false;
      if (tile.panel) {
        list_fetches((next.panel ? next.panel : tile.panel) + 1, tile.panel, steps);
        score(tile);
        overlaps = !weighing_.changes_weights && has_small_base(tile.panel->lanes[0], weighing_) &&
                   has_small_base(tile.panel->lanes[1], weighing_);
      }
      if (overlaps) {
        weigh_during(products, count, fetches_, weighing_, tile.panel->lanes, tile.scores,
                     tile.count());
      } else {
        for (int i = 0; i < count; ++i) multiply(products[i], fetches_);
        if (tile.panel) weigh(tile);
      }
      if (before.panel) after_products(*before.panel);
      before = tile;
      tile = next;
      if (tile.panel) next = next_tile(tile.panel + 1, before.panel ? before.scores : spare);
    }
  }
#else
  void attend_to_block() {
    for (Tile tile = next_tile(panels_, scores_); tile.panel;
         tile = next_tile(tile.panel + 1, scores_)) {
      const MatrixProduct first = keys_by_queries(tile), second = values_by_weights(tile);
      before_products(*tile.panel);
      list_fetches(tile.panel + 1, tile.panel, first.steps() + second.steps());
      multiply(first, fetches_);
      score(tile);
      weigh(tile);
      multiply(second, fetches_);
      after_products(*tile.panel);
    }
  }
#endif

  __attribute__((noinline)) void finish(const Panel& panel) const {
    const Matrix rows = {staging_, width_of(problem_.v_head_size)};
    // The products left the last columns of a vector as they found them.
    const int written = panel.has_sums ? round_up(problem_.v_head_size, kRowUnit) : 0;
    clear(part_of(panel.sums, written), round_up(problem_.v_head_size, kLanes) - written);
    for (int j = 0; j < kTileVectors && panel.lanes[j].rows.count > 0; ++j) {
      transpose_words(part_of(panel.sums, 0, j * kLanes), problem_.v_head_size, kLanes, rows);
      finish_rows(task_, weighing_, panel.lanes[j], panel.first_row + j * kLanes, rows);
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
  map::Span unfetched_;
  int keys_per_fetch_;
  FetchList fetches_;
};

inline void forward(const ForwardTask& task) { Forward(task).run(); }

}  // namespace ckt::cpu::CKT_CPU_ISA::attention
