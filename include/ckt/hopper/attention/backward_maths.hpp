// A backward step's arithmetic between its products. A lane's rows are keys, and its columns
// queries.
#pragma once

#include "ckt/hopper/attention/backward_block.hpp"
#include "ckt/hopper/attention/score_terms.hpp"

namespace ckt::hopper {

template <class Config>
class BackwardStep {
  using T = typename Config::Element;
  using Block = BackwardBlock<Config>;

 public:
  static constexpr int kValues = Config::tile_m / 2;
  using Values = float[kValues];
  using Operand = arch::Words<16>[kValues / 8];

  // `key_warp` counts the tile's keys in sixteens.
  CKT_DEVICE BackwardStep(const AttentionParams& problem, const Block& block, int key_warp,
                          int query_block, int head)
      : problem_(problem),
        block_(block),
        key_warp_(key_warp),
        query_block_(query_block),
        head_(head),
        is_coarse_(!Config::score_terms &&
                   arch::uniform(arch::lds_load<4>(
                       block.lds, block.statistics_offset(Block::kIsCoarse))[0])) {}

  // From k.q to `for_dv`, the probabilities that dropout kept; and to `weights`, the probabilities
  // times the soft cap's derivative, and negated where they were dropped.
  CKT_DEVICE void weigh(Values& values, bool masks, Operand& for_dv, Operand& weights) const {
    if constexpr (Config::score_terms) {
      CKT_UNROLL
      for (int first = 0; first < kValues; first += kPart) {
        weigh_with_terms(values, first, masks, for_dv, weights);
      }
    } else {
      const float rate = problem_.scale * math::kLog2E;
      if (CKT_RARELY(is_coarse_)) {
        with_statistic<kValues>(Block::kLse, 0, [&](int e, float lse) {
          const float score = arch::rounded_product(values[e], problem_.scale);
          values[e] = arch::exp2((score - lse) * math::kLog2E);
        });
      } else {
        with_statistic<kValues>(Block::kLse, 0, [&](int e, float lse) {
          values[e] = arch::exp2(values[e] * rate - lse);
        });
      }
      if (CKT_RARELY(masks)) mask_values(values, 0);
      round_to_operand<T>(values, for_dv);
      round_to_operand<T>(values, weights);
    }
  }

  // From v.dout to the scores' gradients.
  CKT_DEVICE void differentiate(Values& values, const Operand& weights, Operand& gradients) const {
    with_statistic<kValues>(Block::kDelta, 0, [&](int e, float delta) {
      const float weight = half_of_pair<T>(weights[e / 8][e / 2 % 4], e % 2);
      if constexpr (Config::score_terms) {
        values[e] = weight * (weight < 0 ? delta : values[e] * problem_.dropout.kept_scale - delta);
      } else {
        values[e] = weight * (values[e] - delta);
      }
    });
    round_to_operand<T>(values, gradients);
  }

 private:
  struct Places {
    int keys[2];
    int first_query;
    int of_head;

    CKT_DEVICE int head(int) const { return of_head; }
    CKT_DEVICE int query(int e) const { return first_query + column_of(e); }
    CKT_DEVICE int key(int e) const { return keys[half_of(e)]; }
  };

  // Score terms go through this many values at a time, for lack of registers.
  static constexpr int kPart = 16;

  // Here and below, `first` is the first of the lane's values that are meant.
  CKT_DEVICE Places places(int first) const {
    const int lane = arch::fresh_lane_index();
    const int key = block_.items.taken().first_key + row_of(key_warp_, lane, 0);
    return {{key, key + 8},
            query_block_ * Config::tile_m + first_column(lane) + column_of(first),
            head_};
  }

  template <int N, class Use>
  CKT_DEVICE void with_statistic(typename Block::Statistic which, int first, Use use) const {
    const uint32_t offset =
        block_.statistics_offset(which) + 8 * first + arch::thread_index() % 4 * 16;
    CKT_UNROLL
    for (int i = 0; i < N; i += 8) {
      const auto four = bit_cast<Array<float, 4>>(arch::lds_load<16>(block_.lds, offset + 8 * i));
      CKT_UNROLL
      for (int e = 0; e < 8; ++e) use(i + e, four[e / 4 * 2 + e % 2]);
    }
  }

  template <int N>
  CKT_DEVICE void mask_values(float (&values)[N], int first) const {
    const map::Band& band = block_.items.taken().sequence.band;
    const Places at = places(first);
    mask(values, {band.queries_of(at.keys[0]), band.queries_of(at.keys[1])}, at.first_query, 0);
  }

  CKT_DEVICE void weigh_with_terms(const Values& all, int first, bool masks, Operand& for_dv,
                                   Operand& weights) const {
    const map::Sequence& sequence = block_.items.taken().sequence;
    float capped[kPart], values[kPart];
    CKT_UNROLL
    for (int e = 0; e < kPart; ++e) capped[e] = all[first + e];
    math::scale_and_cap<kPart>(capped, problem_.scale, problem_.softcap);
    CKT_UNROLL
    for (int e = 0; e < kPart; ++e) values[e] = capped[e];
    math::add_bias<kPart>(values, problem_.bias, sequence.index, places(first));
    add_alibi<true>(values, problem_.slopes, sequence, places(first));
    with_statistic<kPart>(Block::kLse, first, [&](int e, float lse) { values[e] -= lse; });
    with_statistic<kPart>(Block::kExcess, first, [&](int e, float excess) {
      values[e] = arch::exp2(values[e] * math::kLog2E - excess);
    });
    if (CKT_RARELY(masks)) mask_values(values, first);
    math::for_each_dropped<kPart>(problem_.dropout, sequence.index, places(first),
                                  [&](int e) { values[e] = -values[e]; });
    const auto word = [&](Operand& operand, int e) -> uint32_t& {
      return operand[(first + e) / 8][e / 2 % 4];
    };
    CKT_UNROLL
    for (int e = 0; e < kPart; e += 2) {
      word(for_dv, e) = arch::round_pair_or_zero<T>(values[e], values[e + 1]);
    }
    if (problem_.softcap != 0) {
      const float inverse = arch::reciprocal(problem_.softcap);
      CKT_UNROLL
      for (int e = 0; e < kPart; ++e) values[e] *= 1 - capped[e] * inverse * (capped[e] * inverse);
    }
    CKT_UNROLL
    for (int e = 0; e < kPart; e += 2) {
      word(weights, e) = arch::round_pair<T>(values[e], values[e + 1]);
    }
  }

  const AttentionParams& problem_;
  const Block& block_;
  int key_warp_;
  int query_block_;
  int head_;
  bool is_coarse_;
};

}  // namespace ckt::hopper
