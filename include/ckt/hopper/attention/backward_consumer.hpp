// A backward warpgroup's main loop. Scores are computed transposed, so that the probabilities and
// their gradients are operands where they lie. Each piece of arithmetic runs under one product:
//
//   dq of the last step, k.q   dq leaves
//   v.dout                     probabilities
//   dv                         gradients
//   dk                         gradients to shared memory, for both warpgroups' dq
#pragma once

#include "ckt/hopper/attention/backward_maths.hpp"

namespace ckt::hopper {

template <class Config>
class BackwardConsumer {
  using T = typename Config::Element;
  using Block = BackwardBlock<Config>;
  using Keys = typename Block::Keys;
  using Queries = typename Block::Queries;
  using Gradients = typename Block::Gradients;
  using Step = BackwardStep<Config>;
  using Values = typename Step::Values;
  using Operand = typename Step::Operand;
  using Sums = float[Config::head_dim / 2];
  // In parts that fit beside the scores.
  static constexpr int kDqPartColumns = smaller(Block::kDqColumns, 64);
  static constexpr int kDqParts = Block::kDqColumns / kDqPartColumns;
  using DqPart = float[kDqPartColumns / 2];
  static constexpr bool kSharesKeys = Block::kSharesKeys;

 public:
  CKT_DEVICE BackwardConsumer(const map::AttentionBackwardPlan& plan, arch::Lds lds, int warp)
      : plan_(plan), block_(lds), group_(warp / 4), key_warp_(kSharesKeys ? warp % 4 : warp) {}

  CKT_DEVICE void run() {
    const AttentionBackwardParams& problem = plan_.problem;
    const AttentionParams& forward = problem.forward;
    CKT_KEEP_ROLLED
    while (arch::uniform(block_.items.take().first_key) >= 0) {
      // With shared keys, the second warpgroup's `dv` is dk.
      Sums dv = {}, dk = {};
      multiply(dv, dk);
      if (kSharesKeys && group_ == 1) {
        write(dv, problem.dk, forward.head_size, forward.scale);
      } else {
        write(dv, problem.dv, forward.v_head_size, forward.dropout.kept_scale);
      }
      if constexpr (!kSharesKeys) write(dk, problem.dk, forward.head_size, forward.scale);
      block_.items.release();
    }
  }

 private:
  // Block barriers.
  static constexpr int kGradientsReady = 1;
  static constexpr int kWeightsReady = 2;
  // Places within a stage, and among k and v.
  static constexpr int kQ = 0, kDout = 1, kK = 0, kV = 1;

  CKT_DEVICE void multiply(Sums& dv, Sums& dk) {
    const KeyItem& item = block_.items.taken();
    const auto uniform = [](map::Span span) -> map::Span {
      return {arch::uniform(span.begin), arch::uniform(span.end)};
    };
    const map::Span blocks = uniform(item.blocks);
    const map::Span unmasked = uniform(item.unmasked_blocks);
    if (blocks.is_empty()) return;
    const int group = plan_.group.divisor;
    block_.keys.wait_until_full();

    int block = blocks.end - 1, head = 0, last_stage = -1;
    CKT_KEEP_ROLLED
    do {
      Values scores = {};
      if (last_stage >= 0) {
        DqPart dq = {};
        start_dq(dq);
        block_.queries.wait_until_full();
        start_first_product(scores);
        arch::wgmma_wait<1>();
        block_.queries.release_by_each_lane(last_stage);
        send(dq);
      } else {
        block_.queries.wait_until_full();
        start_first_product(scores);
      }
      const Step step(plan_.problem.forward, block_, key_warp_, block,
                      Config::score_terms ? item.kv_head * group + head : 0);
      if constexpr (kSharesKeys) {
        finish_half_step(step, !unmasked.has(block), scores, dv);
      } else {
        finish_step(step, !unmasked.has(block), scores, dv, dk);
      }
      last_stage = block_.queries.stage();
      block_.queries.advance();
      if (++head == group) head = 0, --block;
    } while (block >= blocks.begin);

    DqPart dq = {};
    start_dq(dq);
    arch::wgmma_wait<0>();
    arch::pin(dv);
    if constexpr (!kSharesKeys) arch::pin(dk);
    block_.queries.release_by_each_lane(last_stage);
    block_.keys.release(0, arch::thread_index() % arch::kWaveSize);
    block_.keys.advance();
    send(dq);
  }

  CKT_DEVICE void finish_step(const Step& step, bool masks, Values& scores, Sums& dv, Sums& dk) {
    Values products = {};
    Operand probabilities, weights, gradients;
    constexpr bool kHasRoom = !Config::score_terms && Config::tile_m == 64;
    if constexpr (kHasRoom) start_with_keys(products, kV, kDout);
    arch::wgmma_wait<kHasRoom>();
    arch::pin(scores);
    step.weigh(scores, masks, probabilities, weights);
    if constexpr (!kHasRoom) start_with_keys(products, kV, kDout);
    start_with_operand(dv, probabilities, kDout);
    arch::wgmma_wait<1>();
    arch::pin(products);
    step.differentiate(products, weights, gradients);
    start_with_operand(dk, gradients, kQ);
    buffer_ ^= 1;
    share(gradients);
    arch::wgmma_wait<1>();  // Frees the probabilities' registers.
    arch::wait_at_block_barrier<256>(kGradientsReady);
  }

  CKT_DEVICE void finish_half_step(const Step& step, bool masks, Values& values, Sums& sums) {
    arch::wgmma_wait<0>();
    arch::pin(values);
    // Each thread's weights go to its twin in the other warpgroup.
    const auto offset_of = [](int slice) {
      return Block::kGradientsOffset + Gradients::kBytes +
             (slice * 128 + arch::thread_index() % 128) * kVectorBytes;
    };
    Operand operand, weights;
    if (group_ == 0) {
      step.weigh(values, masks, operand, weights);
      CKT_UNROLL
      for (int s = 0; s < Queries::kRowSlices; ++s) {
        arch::lds_store<16>(block_.lds, offset_of(s), weights[s]);
      }
      arch::arrive_at_block_barrier<256>(kWeightsReady);
    } else {
      arch::wait_at_block_barrier<256>(kWeightsReady);
      CKT_UNROLL
      for (int s = 0; s < Queries::kRowSlices; ++s) {
        weights[s] = arch::lds_load<16>(block_.lds, offset_of(s));
      }
      step.differentiate(values, weights, operand);
      share(operand);
    }
    start_with_operand(sums, operand, group_ == 0 ? kDout : kQ);
    arch::wait_at_block_barrier<256>(kGradientsReady);
  }

  CKT_DEVICE uint32_t query_tile(int which) const {
    return Queries::descriptor(block_.base + Block::kStagesOffset) +
           (block_.queries.stage() * Block::kStageBytes + which * Queries::kBytes) / 16;
  }

  CKT_DEVICE uint32_t gradient_tile() const {
    return block_.base + Block::kGradientsOffset + buffer_ * Gradients::kBytes;
  }

  CKT_DEVICE void start_first_product(Values& values) const {
    const bool takes_v = kSharesKeys && group_ == 1;
    start_with_keys(values, takes_v ? kV : kK, takes_v ? kDout : kQ);
  }

  CKT_DEVICE void start_with_keys(Values& values, int of_keys, int of_queries) const {
    const uint32_t a = Keys::descriptor(block_.base + of_keys * Keys::kBytes, key_warp_ / 4 * 64);
    const uint32_t b = query_tile(of_queries);
    arch::wgmma_begin();
    CKT_UNROLL
    for (int s = 0; s < Keys::kColumnSlices; ++s) {
      arch::wgmma<T, T, Config::tile_m, false, false>(values, Keys::column_slice(a, s),
                                                      Queries::column_slice(b, s), s > 0);
    }
    arch::wgmma_commit();
  }

  CKT_DEVICE void start_with_operand(Sums& sums, const Operand& a, int of_queries) const {
    const uint32_t b = query_tile(of_queries);
    arch::wgmma_begin();
    CKT_UNROLL
    for (int s = 0; s < Queries::kRowSlices; ++s) {
      arch::wgmma<T, Config::head_dim, true>(sums, a[s], Queries::row_slice(b, s), true);
    }
    arch::wgmma_commit();
  }

  // Sends all parts but the last.
  CKT_DEVICE void start_dq(DqPart& last) {
    if constexpr (kDqParts == 1) {
      start_dq_part(last, 0);
    } else {
      static_assert(kDqParts == 2);
      DqPart first = {};
      start_dq_part(first, 0);
      start_dq_part(last, 1);
      arch::wgmma_wait<1>();
      send(first, 0);
    }
  }

  CKT_DEVICE void start_dq_part(DqPart& dq, int part) const {
    const int row = Block::kHalvesDqRows ? 64 * group_ : 0;
    const int column = Block::kHalvesDqRows ? 0 : Block::kDqColumns * group_;
    const uint32_t a = Gradients::descriptor(gradient_tile(), 0, row);
    const uint32_t b = Keys::descriptor(block_.base, 0, column + part * kDqPartColumns);
    arch::wgmma_begin();
    CKT_UNROLL
    for (int s = 0; s < Keys::kRowSlices; ++s) {
      arch::wgmma<T, T, kDqPartColumns, true, true>(dq, Gradients::row_slice(a, s),
                                                    Keys::row_slice(b, s), s > 0);
    }
    arch::wgmma_commit();
  }

  CKT_DEVICE void share(const Operand& gradients) const {
    const int lane = arch::fresh_lane_index();
    CKT_UNROLL
    for (int s = 0; s < Queries::kRowSlices; ++s) {
      arch::store_matrix(Gradients::matrix_address(gradient_tile(), 16 * key_warp_, s, lane),
                         gradients[s]);
    }
    arch::publish_to_copy_engine();
  }

  CKT_DEVICE void send(DqPart& dq, int part = kDqParts - 1) {
    constexpr int kRounds = Config::dq_rounds / kDqParts;
    constexpr int kVectors = Block::kDqPieceBytes / kVectorBytes / 128;
    arch::pin(dq);
    CKT_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      block_.dq.wait_until_free(part * kRounds + round);
      const uint32_t offset = Block::kDqOffset + group_ * Block::kDqPieceBytes +
                              arch::thread_index() % 128 * kVectorBytes;
      CKT_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        const int e = 4 * (round * kVectors + i);
        const Array<float, 4> vector{dq[e], dq[e + 1], dq[e + 2], dq[e + 3]};
        arch::lds_store<16>(block_.lds, offset + i * 128 * kVectorBytes,
                            bit_cast<arch::Words<16>>(vector));
      }
      arch::publish_to_copy_engine();
      arch::warp_barrier();
      if (arch::elect_one()) block_.dq.fill();
    }
    if (part == kDqParts - 1) block_.dq.end_step();
  }

  CKT_DEVICE void write(const Sums& sums, const TensorRef& to, int columns, float factor) const {
    const KeyItem& item = block_.items.taken();
    const map::Rows& rows = item.sequence.k;
    const int lane = arch::fresh_lane_index();
    CKT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int key = item.first_key + row_of(key_warp_, lane, half);
      store_row(sums, half, factor, to.row<T>(rows.entry, item.kv_head, rows.first + key),
                key < rows.count ? columns : 0, lane);
    }
  }

  const map::AttentionBackwardPlan& plan_;
  Block block_;
  int group_;
  int key_warp_;
  int buffer_ = 0;  // Of the latest gradients.
};

}  // namespace ckt::hopper
