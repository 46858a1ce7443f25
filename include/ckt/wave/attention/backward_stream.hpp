// What an item of the backward pass streams through LDS, a step of positions at a time: q and dout
// with their statistics past a tile of keys, or k and v past a tile of queries.
#pragma once

#include "ckt/wave/attention/panel_tile.hpp"
#include "ckt/wave/attention/score_gradients.hpp"

namespace ckt::wave {

// `fetch` starts a step's loads into registers, and `commit` stores them in a stage of LDS. If
// loads go straight to LDS, `fetch` fills the stage that is not busy, and `commit` waits for them.
template <class Config, bool kStreamsQueries>
class BackwardStream {
  using T = typename Config::Element;
  static constexpr int kStep = Config::tile_k;
  static constexpr int kThreads = Config::threads;

 public:
  using Layout = LaneLayout<T, 16>;
  using Tile = PanelTile<Layout, kStep, Config::panel>;
  using ValueTile = PanelTile<Layout, kStep, Config::panel_v>;

 private:
  using Loader = PanelLoader<Tile, Config::head_dim, kThreads>;
  using ValueLoader = PanelLoader<ValueTile, Config::head_dim_v, kThreads>;
  static constexpr uint32_t kStatisticsAt = Loader::kBytes + ValueLoader::kBytes;
  static constexpr uint32_t kStatisticBytes = kStep * sizeof(float);
  static constexpr int kOwnColumns = kStep / Layout::kGroup;
  static constexpr int kStatistics = Config::score_terms ? 3 : 2;
  using Queries = Deal<round_up(kStep, arch::kWaveSize), kThreads>;
  static_assert(Queries::kPasses == 1);

 public:
  static constexpr uint32_t kStageBytes = round_up(kStatisticsAt + 3 * kStatisticBytes, 256);

  // Of q or k, and of dout or v.
  CKT_DEVICE static Tile tile(arch::Lds lds, uint32_t stage) { return {lds, stage}; }
  CKT_DEVICE static ValueTile value_tile(arch::Lds lds, uint32_t stage) {
    return {lds, stage + Loader::kBytes};
  }

  // The next fetch is of this step. `head` is that of the tensors that are streamed.
  CKT_DEVICE void seek(const map::AttentionBackwardPlan& plan, const map::Sequence& sequence,
                       int head, int first) {
    const AttentionParams& params = plan.problem.forward;
    const map::Rows& of = kStreamsQueries ? sequence.q : sequence.k;
    const auto window = [&](const TensorRef& tensor, int columns) {
      return RowWindow<T>::of(tensor, of.entry, head, of.first + first, {0, 0}, columns);
    };
    window_ = window(kStreamsQueries ? params.q : params.k, params.head_size);
    value_window_ = window(kStreamsQueries ? plan.problem.dout : params.v, params.v_head_size);
    first_statistic_ = head * params.tokens() + sequence.token(params, first);
  }

  CKT_DEVICE void advance() {
    window_.origin += window_.row_bytes / sizeof(T) * kStep;
    value_window_.origin += value_window_.row_bytes / sizeof(T) * kStep;
    first_statistic_ += kStep;
  }

  // Positions from `rows` on are zeros. The step's first position exists, even if none is wanted.
  CKT_DEVICE void fetch(const Lane& lane, const map::RowStatistics& statistics, int rows,
                        arch::Lds lds, uint32_t busy_stage) {
    window_.rows.end = value_window_.rows.end = rows;
    if constexpr (Config::loads_to_lds) {
      Loader::fetch_to_lds(lane, window_, tile(lds, kStageBytes - busy_stage));
      ValueLoader::fetch_to_lds(lane, value_window_, value_tile(lds, kStageBytes - busy_stage));
    } else {
      loader_.fetch(lane, window_);
      value_loader_.fetch(lane, value_window_);
    }
    if constexpr (kStreamsQueries) {
      // A lane's columns lie side by side, so that it reads them in whole vectors.
      const uint32_t slot = own_slot(lane);
      const uint32_t query = smaller<uint32_t>(
          Layout::column(slot / 4 % Layout::kGroup, slot / (4 * Layout::kGroup) * 4 + slot % 4),
          larger(rows - 1, 0));
      const float* arrays[] = {statistics.lse, statistics.delta, statistics.excess};
      CKT_UNROLL
      for (int i = 0; i < kStatistics; ++i) {
        statistics_[i] = arch::global_load(arrays[i] + first_statistic_ + query);
      }
    }
  }

  CKT_DEVICE void commit(const Lane& lane, arch::Lds lds, uint32_t stage) const {
    if constexpr (Config::loads_to_lds) {
      wait_for_tiles();
    } else {
      loader_.commit(lane, tile(lds, stage));
      value_loader_.commit(lane, value_tile(lds, stage));
    }
    if (kStreamsQueries && Queries::takes_part(lane, 0)) {
      CKT_UNROLL
      for (int i = 0; i < kStatistics; ++i) {
        arch::lds_store<4>(lds, stage + kStatisticsAt + i * kStatisticBytes + own_slot(lane) * 4,
                           bit_cast<arch::Words<4>>(statistics_[i]));
      }
    }
  }

  template <bool kWithExcess>
  CKT_DEVICE static QueryStatistics<kOwnColumns> statistics(const Lane& lane, arch::Lds lds,
                                                            uint32_t stage) {
    QueryStatistics<kOwnColumns> statistics;
    const uint32_t first = stage + kStatisticsAt + Layout::member(lane.index) * kVectorBytes;
    const auto read = [&](float (&values)[kOwnColumns], int which) {
      CKT_UNROLL
      for (int j = 0; j < kOwnColumns; j += 4) {
        const auto words =
            arch::lds_load<16>(lds, first + which * kStatisticBytes + j * Layout::kGroup * 4);
        CKT_UNROLL
        for (int i = 0; i < 4; ++i) values[j + i] = bit_cast<float>(uint32_t{words[i]});
      }
    };
    read(statistics.lse, 0);
    read(statistics.delta, 1);
    if constexpr (kWithExcess) read(statistics.excess, 2);
    return statistics;
  }

 private:
  // Spare lanes of a wave repeat the last.
  CKT_DEVICE static uint32_t own_slot(const Lane& lane) { return smaller(lane.thread, kStep - 1); }

  RowWindow<T> window_;
  RowWindow<T> value_window_;
  int64_t first_statistic_;
  Loader loader_;
  ValueLoader value_loader_;
  float statistics_[kStatistics];
};

}  // namespace ckt::wave
