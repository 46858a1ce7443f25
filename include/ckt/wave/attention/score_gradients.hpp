// From a wave's q.k and dout.v to its probabilities and the gradients of its scores.
#pragma once

#include "ckt/map/attention_plan.hpp"
#include "ckt/math/scores.hpp"
#include "ckt/wave/attention/sums.hpp"

namespace ckt::wave {

// map::RowStatistics of the N queries that a lane has scores of.
template <int N>
struct QueryStatistics {
  float lse[N];
  float delta[N];
  float excess[N];
};

// The rows are queries and the columns keys, or, if kRowsAreKeys, the other way round.
template <class Layout, int kRows, int kColumns, bool kRowsAreKeys>
class ScoreGradients {
 public:
  using Tile = Sums<Layout, kRows, kColumns>;
  using Statistics = QueryStatistics<kRowsAreKeys ? Tile::kOwnColumns : Tile::kOwnRows>;

  // First q.k; then the probability, or zero if dropout drops it. `kept_scale` is not applied.
  Tile scores;
  // First dout.v; then the gradient of the score.
  Tile gradients;

  // For a problem with no score terms. `excess` is not read.
  CKT_DEVICE void differentiate_plainly(float scale, const Statistics& statistics) {
    CKT_UNROLL
    for (int x = 0; x < kValues; ++x) {
      const float probability =
          arch::exp2((get(scores, x) * scale - statistics.lse[query_of(x)]) * math::kLog2E);
      set(scores, x, probability);
      set(gradients, x, probability * (get(gradients, x) - statistics.delta[query_of(x)]));
    }
  }

  // The tile starts at these positions of the sequence. With kThroughCap the gradient is that of
  // the score before the soft cap; the bias, which is added after it, needs the other.
  template <bool kThroughCap>
  CKT_DEVICE void differentiate(const Lane& lane, const AttentionParams& params,
                                const map::Sequence& sequence, int head, int first_row,
                                int first_column, const Statistics& statistics) {
    const TilePlaces places{head, first_row + Layout::row(lane.index, 0),
                            first_column + own_first_column(lane)};
    uint32_t dropped[ceil_div(kValues, 32)] = {};
    math::for_each_dropped<kValues>(params.dropout, sequence.index, places,
                                    [&](int x) { dropped[x / 32] |= 1u << x % 32; });
    const auto is_dropped = [&](int x) -> bool { return dropped[x / 32] >> x % 32 & 1; };
    float values[kValues], slopes[kValues];
    CKT_UNROLL
    for (int x = 0; x < kValues; ++x) {
      const float kept = is_dropped(x) ? 0.0f : get(gradients, x) * params.dropout.kept_scale;
      slopes[x] = kept - statistics.delta[query_of(x)];
      values[x] = get(scores, x);
    }
    math::scale_and_cap<kValues>(values, params.scale, params.softcap);
    if (kThroughCap && params.softcap != 0) {
      const float inverse = arch::reciprocal(params.softcap);
      CKT_UNROLL
      for (int x = 0; x < kValues; ++x) slopes[x] *= 1 - values[x] * inverse * (values[x] * inverse);
    }
    math::add_bias<kValues>(values, params.bias, sequence.index, places);
    math::add_alibi<kValues>(values, params.slopes, sequence.index, sequence.band.diagonal, places);
    CKT_UNROLL
    for (int x = 0; x < kValues; ++x) {
      const bool is_masked = values[x] == -math::kInfinity;
      const float probability = arch::exp2(
          (values[x] - statistics.lse[query_of(x)]) * math::kLog2E - statistics.excess[query_of(x)]);
      set(gradients, x, is_masked ? 0.0f : probability * slopes[x]);
      set(scores, x, is_masked | is_dropped(x) ? 0.0f : probability);
    }
  }

  // After differentiating, so that whatever came of a place outside the band is gone, NaN too.
  CKT_DEVICE void mask(const Lane& lane, const map::Band& band, int first_row, int first_column) {
    CKT_UNROLL
    for (int own = 0; own < Tile::kOwnRows; ++own) {
      const int row = first_row + Layout::row(lane.index, own);
      const map::Span seen = kRowsAreKeys ? band.queries_of(row) : band.keys_of(row);
      const uint32_t first = first_column + own_first_column(lane) - seen.begin;
      const uint32_t count = larger(seen.end - seen.begin, 0);
      CKT_UNROLL
      for (int j = 0; j < Tile::kOwnColumns; ++j) {
        const int x = own * Tile::kOwnColumns + j;
        const bool is_seen = first + Layout::column(0, j) < count;
        set(scores, x, is_seen ? get(scores, x) : 0.0f);
        set(gradients, x, is_seen ? get(gradients, x) : 0.0f);
      }
    }
  }

 private:
  // The lane's values count by its own rows, then by its own columns.
  static constexpr int kValues = Tile::kOwnRows * Tile::kOwnColumns;

  // For math/scores.hpp.
  struct TilePlaces {
    int only_head;
    int first_row;  // The positions of the lane's first value.
    int first_column;

    CKT_DEVICE int row(int x) const { return first_row + Layout::row(0, x / Tile::kOwnColumns); }
    CKT_DEVICE int column(int x) const {
      return first_column + Layout::column(0, x % Tile::kOwnColumns);
    }
    CKT_DEVICE int head(int) const { return only_head; }
    CKT_DEVICE int query(int x) const { return kRowsAreKeys ? column(x) : row(x); }
    CKT_DEVICE int key(int x) const { return kRowsAreKeys ? row(x) : column(x); }
  };

  CKT_DEVICE static int own_first_column(const Lane& lane) {
    return Layout::column(Layout::member(lane.index), 0);
  }
  CKT_DEVICE static constexpr int query_of(int x) {
    return kRowsAreKeys ? x % Tile::kOwnColumns : x / Tile::kOwnColumns;
  }
  CKT_DEVICE static float get(const Tile& tile, int x) {
    return tile.at(x / Tile::kOwnColumns, x % Tile::kOwnColumns);
  }
  CKT_DEVICE static void set(Tile& tile, int x, float value) {
    constexpr int kEach = Layout::kSide / Layout::kGroup;
    const int own = x / Tile::kOwnColumns, column = x % Tile::kOwnColumns;
    tile.fragments[own / Layout::kLaneRows][column / kEach]
                  [Layout::value_at(own % Layout::kLaneRows, column % kEach)] = value;
  }
};

// The statistics of a lane's rows, if those are queries. Rows past the end repeat the last.
template <class Layout, int kOwnRows>
CKT_DEVICE QueryStatistics<kOwnRows> load_statistics(const Lane& lane,
                                                     const map::RowStatistics& rows,
                                                     const AttentionParams& params,
                                                     const map::Sequence& sequence, int head,
                                                     int first_query) {
  QueryStatistics<kOwnRows> statistics;
  const int64_t first = head * params.tokens() + sequence.token(params, 0);
  CKT_UNROLL
  for (int own = 0; own < kOwnRows; ++own) {
    const int64_t place =
        first + smaller(first_query + Layout::row(lane.index, own), sequence.q.count - 1);
    statistics.lse[own] = arch::global_load(rows.lse + place);
    statistics.delta[own] = arch::global_load(rows.delta + place);
    statistics.excess[own] = arch::global_load(rows.excess + place);
  }
  return statistics;
}

}  // namespace ckt::wave
