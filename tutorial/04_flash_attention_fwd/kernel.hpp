// O = softmax(Q x K^T) x V, with no mask and no scale. V is stored transposed.
//
// This is two GEMMs with a row reduction between them. A wave keeps its rows of Q in registers, and
// walks along the keys. The scores of 128 keys become weights where they lie, and are at once the
// left operand of the second GEMM, so no score ever reaches memory.
#pragma once

#include "../tiles/block_order.hpp"
#include "../tiles/wave_sums.hpp"
#include "ckt/math/softmax.hpp"
#include "ckt/wave/attention/product.hpp"
#include "tile_stream.hpp"

namespace tutorial {

struct BasicAttentionParams {
  MatrixView<Half> q, k, v, o;  // The first of each batch.
  int query_tiles;              // Of one matrix.
  TileGrid grid;                // The whole batch's tiles of queries, by tiles of outputs.
};

// The three switches are ENABLE_TOY_FA_FWD_OPT, _QK_SWIZZLE and _CACHE_AWARE.
template <int kTileQueries, bool kPipelined, bool kSwizzlesKeys, bool kCacheAware>
struct Attention {
  using Params = BasicAttentionParams;

  // A wave has one fragment's height of queries, so a row's reduction never leaves the wave.
  static constexpr int kSide = kIsCdna ? 32 : 16;
  static constexpr int kThreads = kTileQueries / kSide * arch::kWaveSize;
  using Layout = wave::LaneLayout<Half, kSide>;
  using Unit = typename Layout::Unit;
  using Sums = WaveSums<kSide, kSide, kTileKeys>;        // Scores, or outputs.
  using Left = wave::Operand<Layout, kSide, kTileKeys>;  // Queries, or weights.
  static_assert(kMaxHeadSize == kTileKeys);

  using Stream = TileStream<kPipelined, kThreads, kSide>;
  using Lds = typename Stream::Lds;
  static constexpr BlockShape kShape = {kThreads, Stream::kLdsBytes, kTileQueries, kTileOutputs};

  // On RDNA3 a lane's runs are single scores, and LDS is not read so finely.
  static constexpr bool kSwizzled = kSwizzlesKeys || Layout::kRun == 1;

  CKT_DEVICE static void run(const Params& params, arch::Lds lds) {
    const wave::Lane lane = this_lane();
    const map::Tile place = params.grid.tile_of<kCacheAware>(arch::block_index());
    const int batch = place.row / params.query_tiles;
    const int first_query = place.row % params.query_tiles * kTileQueries + lane.wave * kSide;
    const int first_output = place.column * kTileOutputs;

    const MatrixView<Half> q = params.q.in_batch(batch);
    const Left queries = Left::load(lane, q.pitch, [&](int row) -> const Half* {
      return first_query + row < q.rows ? q.row(first_query + row) : nullptr;
    });
    Stream stream(params.k.in_batch(batch), params.v.in_batch(batch), first_output, lds);
    Sums outputs;
    math::SoftmaxState states[Sums::kOwnRows];  // Their sums are of this lane's keys only.

    CKT_KEEP_ROLLED
    for (int first_key = 0; first_key < params.k.rows; first_key += kTileKeys) {
      Sums scores;
      CKT_UNROLL
      for (int step = 0; step < kStepsOfK; ++step) {
        stream.step(first_key, step, [&](const Lds& tile) {
          multiply(lane, queries, step, tile, scores, [&](const Lds& rows, int column, int depth) {
            return rows.template operand<Unit>(lane.index, key_of(column), depth);
          });
        });
      }

      softmax_step(lane, params.k.rows - first_key, scores, states, outputs);
      Left weights = Left::of(scores);
      if (kPipelined) finish_now(weights);

      CKT_UNROLL
      for (int step = 0; step < kStepsOfV; ++step) {
        stream.step(first_key, kStepsOfK + step, [&](const Lds& tile) {
          multiply(lane, weights, step, tile, outputs, [&](const Lds& rows, int column, int depth) {
            return read_v(lane, rows, column, depth);
          });
        });
      }
    }

    float factors[Sums::kOwnRows];
    CKT_UNROLL
    for (int own = 0; own < Sums::kOwnRows; ++own) {
      factors[own] = arch::reciprocal(Layout::row_sum(states[own].sum));
    }
    outputs.update(lane, [&](float sum, int own, int) { return sum * factors[own]; });
    store(lane, outputs, params.o.in_batch(batch), first_query, first_output);
  }

  // The key whose scores are in this column. A lane holds runs of Layout::kRun columns, with other
  // lanes' runs between them. The swizzle feeds K's rows in the order that makes each eight of a
  // lane's scores those of eight neighbouring keys.
  CKT_INLINE static constexpr uint32_t key_of(uint32_t column) {
    if (!kSwizzled) return column;
    const uint32_t run = column / Layout::kRun, member = run % Layout::kGroup;
    const uint32_t own = run / Layout::kGroup * Layout::kRun + column % Layout::kRun;
    return own / kVector * Layout::kSlice + member * kVector + own % kVector;
  }

  // A lane needs V at the keys whose weights it holds: one vector, or several shorter runs.
  CKT_DEVICE static arch::Words<Unit::kBytes> read_v(const wave::Lane& lane, const Lds& tile,
                                                     int row, int first_key) {
    if constexpr (kSwizzled) {
      return tile.template operand<Unit>(lane.index, row, first_key);
    } else {
      return tile.template gather<kVector, Layout::kRun>(row, [&](int own) {
        return first_key + Layout::column(Layout::member(lane.index), own);
      });
    }
  }

  // Turns scores into weights. What was summed under an older maximum shrinks to suit the new one.
  CKT_DEVICE static void softmax_step(const wave::Lane& lane, int keys_left, Sums& scores,
                                      math::SoftmaxState* states, Sums& outputs) {
    if (keys_left < kTileKeys) {
      // Keys past the end get no weight. A lane's keys are lane 0's, shifted: those are constants,
      // where its own would take a register each.
      const int limit = keys_left - int(key_of(Unit::column(lane.index, 0)));
      scores.update(wave::Lane{}, [&](float score, int, int column) {
        return int(key_of(column)) < limit ? score : float{math::SoftmaxState::kNothing};
      });
    }
    float factors[Sums::kOwnRows];
    CKT_UNROLL
    for (int own = 0; own < Sums::kOwnRows; ++own) {
      factors[own] = states[own].raise_to(Layout::row_maximum(scores.own_maximum(own)));
    }
    outputs.update(lane, [&](float sum, int own, int) { return sum * factors[own]; });
    scores.update(lane, [&](float score, int own, int) { return states[own].weight_of(score); });
    CKT_UNROLL
    for (int own = 0; own < Sums::kOwnRows; ++own) states[own].sum += scores.own_sum(own);
  }

  // The compiler would put the exponentials off until after the wait for V, which they should hide.
  CKT_DEVICE static void finish_now(Left& weights) {
    CKT_UNROLL
    for (int slice = 0; slice < Left::kSlices; ++slice) {
      CKT_UNROLL
      for (int own = 0; own < Left::kOwnRows; ++own) arch::compute_now(weights.vectors[slice][own]);
    }
    arch::schedule_fence();
  }

  // One step of either GEMM. read(rows, column, depth) gives the right operand of a column of sums.
  template <class Read>
  CKT_DEVICE static void multiply(const wave::Lane& lane, const Left& left, int step,
                                  const Lds& tile, Sums& sums, Read read) {
    CKT_UNROLL
    for (int depth = 0; depth < kStepDepth; depth += Layout::kSlice) {
      wave::detail::LeftInputs<Layout, kSide> slice;
      slice.gather(lane, left, (step * kStepDepth + depth) / Layout::kSlice);
      CKT_UNROLL
      for (int n = 0; n < Sums::kFragmentsN; ++n) {
        const int first = n * kSide / 32 * 32;  // key_of keeps each 32 columns together.
        arch::Words<Unit::kBytes> right[Unit::kRowsB];
        CKT_UNROLL
        for (int i = 0; i < Unit::kRowsB; ++i) {
          right[i] =
              read(tile.rows_from(first), n * kSide - first + Unit::b_row(lane.index, i), depth);
        }
        Unit::multiply(slice.rows, right, sums.fragments[0][n]);
        arch::multiply_now(sums.fragments[0][n]);  // Or RDNA's compiler hoards the operands.
      }
    }
    if (kPipelined) schedule();
  }

  // The stream's stores and loads go first, and then reads stay two fragments ahead of products.
  CKT_DEVICE static void schedule() {
    constexpr int kFragments = kStepDepth / Layout::kSlice * Sums::kFragmentsN;
    arch::schedule_next<arch::Unit::lds_store, Stream::Tile::kVectors>();
    arch::schedule_next<arch::Unit::global_load, Stream::Tile::kVectors>();
    arch::schedule_next<arch::Unit::lds_load, 2>();
    CKT_UNROLL
    for (int fragment = 0; fragment < kFragments; ++fragment) {
      arch::schedule_next<arch::Unit::lds_load, 1>();
      arch::schedule_next<arch::Unit::matrix, Unit::kInstructions>();
    }
    arch::schedule_fence();
  }
};

}  // namespace tutorial
