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
    // A few values at a time, as the addresses of their biases take two registers each.
    CKT_UNROLL
    for (int begin = 0; begin < kValues; begin += kBatch) {
      const BatchPlaces places{begin, head, first_row + Layout::row(lane.index, 0),
                               first_column + own_first_column(lane)};
      differentiate_batch<kThroughCap>(params, sequence, places, statistics);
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

  static constexpr int kBatch = kValues % 8 ? 4 : 8;

  // Where a batch's values lie, for math/scores.hpp.
  struct BatchPlaces {
    int begin;
    int only_head;
    int first_row;  // The positions of the lane's first value.
    int first_column;

    CKT_DEVICE int row(int e) const {
      return first_row + Layout::row(0, (begin + e) / Tile::kOwnColumns);
    }
    CKT_DEVICE int column(int e) const {
      return first_column + Layout::column(0, (begin + e) % Tile::kOwnColumns);
    }
    CKT_DEVICE int head(int) const { return only_head; }
    CKT_DEVICE int query(int e) const { return kRowsAreKeys ? column(e) : row(e); }
    CKT_DEVICE int key(int e) const { return kRowsAreKeys ? row(e) : column(e); }
  };

  template <bool kThroughCap>
  CKT_DEVICE void differentiate_batch(const AttentionParams& argument,
                                      const map::Sequence& sequence, const BatchPlaces& places,
                                      const Statistics& statistics) {
    const AttentionParams& params = arch::afresh(argument);
    uint32_t dropped = 0;
    math::for_each_dropped<kBatch>(params.dropout, sequence.index, places,
                                   [&](int e) { dropped |= 1u << e; });
    // Or each value's flag takes a pair of scalar registers until the end.
    arch::compute_now(dropped);
    float values[kBatch], factors[kBatch];
    CKT_UNROLL
    for (int e = 0; e < kBatch; ++e) {
      const int x = places.begin + e;
      const float kept = dropped >> e & 1 ? 0.0f : get(gradients, x) * params.dropout.kept_scale;
      factors[e] = kept - statistics.delta[query_of(x)];
      values[e] = get(scores, x);
    }
    math::scale_and_cap<kBatch>(values, params.scale, params.softcap);
    if (kThroughCap && params.softcap != 0) {
      const float inverse = arch::reciprocal(params.softcap);
      CKT_UNROLL
      for (int e = 0; e < kBatch; ++e) {
        const float tangent = values[e] * inverse;
        factors[e] *= 1 - tangent * tangent;
      }
    }
    math::add_bias<kBatch>(values, params.bias, sequence.index, places);
    math::add_alibi<kBatch>(values, params.slopes, sequence.index, sequence.band.diagonal, places);
    arch::compute_now(dropped);
    CKT_UNROLL
    for (int e = 0; e < kBatch; ++e) {
      const int x = places.begin + e, query = query_of(x);
      const bool is_masked = values[e] == -math::kInfinity;
      const float probability =
          arch::exp2((values[e] - statistics.lse[query]) * math::kLog2E - statistics.excess[query]);
      set(gradients, x, is_masked ? 0.0f : probability * factors[e]);
      set(scores, x, is_masked | (dropped >> e & 1) ? 0.0f : probability);
    }
  }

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
