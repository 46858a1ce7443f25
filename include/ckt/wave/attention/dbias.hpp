// The gradient of the bias. A block owns a tile of it, and sums the gradients of all the scores
// that the tile was broadcast to, in a fixed order. It needs only q.k and dout.v, whose depth it
// takes in chunks, so one kernel serves every head size.
#pragma once

#include "ckt/map/dbias_plan.hpp"
#include "ckt/wave/attention/product.hpp"
#include "ckt/wave/attention/score_gradients.hpp"
#include "ckt/wave/attention/tile_loader.hpp"

namespace ckt::wave {

template <class Config>
class Dbias {
  using T = typename Config::Element;
  using Layout = LaneLayout<T, 16>;
  static constexpr int kThreads = Config::threads;
  static constexpr int kQueries = Config::query_tile;
  static constexpr int kKeys = Config::key_tile;
  static constexpr int kChunk = Config::chunk;
  static constexpr int kRows = kQueries / (kThreads / arch::kWaveSize);  // A wave's.
  using Scores = ScoreGradients<Layout, kRows, kKeys, false>;
  using Tile = typename Scores::Tile;
  using Loader = TileLoader<T, Layout, kKeys, kChunk, kThreads, Orientation::plain>;
  // The totals pass through LDS, a row for each query. An odd pitch spreads them over the banks.
  static constexpr int kPitch = kKeys + 1;
  static_assert((kKeys & (kKeys - 1)) == 0);
  static_assert(larger<int>(Loader::Tile::kBytes, kQueries * kPitch * 4) <= Config::lds_bytes);

  // The block's first element of dbias.
  struct Origin {
    int64_t sequence;
    int head, query, key;
  };

 public:
  using Params = map::DbiasPlan;

  CKT_DEVICE static void run(const Params& plan, arch::Lds lds) {
    arch::wait_for_previous_kernel();
    Tile totals;
    const Origin origin = origin_of(plan);
    const int64_t end =
        plan.problem.dbias_sizes[0] == 1 ? plan.problem.forward.sequences : origin.sequence + 1;
    CKT_KEEP_ROLLED
    for (int64_t index = origin.sequence; index < end; ++index) {
      add_sequence(arch::afresh(plan), index, totals, lds);
    }
    store(arch::afresh(plan), totals, lds);
  }

 private:
  CKT_DEVICE static void add_sequence(const Params& plan, int64_t index, Tile& totals,
                                      arch::Lds lds) {
    const AttentionParams& params = plan.problem.forward;
    const int64_t* sizes = plan.problem.dbias_sizes;
    const Origin origin = origin_of(plan);
    const map::Sequence sequence = map::sequence_of<false>(params, index);
    const int end_head = sizes[1] == 1 ? params.heads : origin.head + 1;
    // Along an axis that is summed, tiles may start anywhere.
    const map::Band& band = sequence.band;
    const bool sums_keys = sizes[3] == 1;
    map::Span queries = band.queries_of({origin.key, sums_keys ? band.keys : origin.key + kKeys});
    if (sizes[2] != 1) {
      if (queries.is_empty() || queries.begin >= origin.query + kQueries) return;
      queries = {origin.query, smaller(queries.end, origin.query + kQueries)};
    }
    CKT_KEEP_ROLLED
    for (int head = origin.head; head < end_head; ++head) {
      CKT_KEEP_ROLLED
      for (int query = queries.begin; query < queries.end; query += kQueries) {
        const map::Span keys = sums_keys ? band.keys_of({query, query + kQueries})
                                         : map::Span{origin.key, origin.key + kKeys};
        CKT_KEEP_ROLLED
        for (int key = keys.begin; key < keys.end; key += kKeys) {
          add_tile(arch::afresh(plan), sequence, head, query + arch::wave_index() * kRows, key,
                   totals, lds);
        }
      }
    }
  }

  CKT_DEVICE static Origin origin_of(const Params& plan) {
    const uint32_t item = plan.first_item + arch::block_index();
    const uint32_t row = plan.key_tiles.quotient(item);
    const uint32_t line = plan.query_tiles.quotient(row);
    const uint32_t sequence = plan.heads.quotient(line);
    return {plan.first_sequence + sequence, static_cast<int>(line - sequence * plan.heads.divisor),
            static_cast<int>(row - line * plan.query_tiles.divisor) * kQueries,
            static_cast<int>(item - row * plan.key_tiles.divisor) * kKeys};
  }

  CKT_DEVICE static void add_tile(const Params& plan, const map::Sequence& sequence, int head,
                                  int first_query, int first_key, Tile& totals, arch::Lds lds) {
    const AttentionParams& params = plan.problem.forward;
    const Lane lane = Lane::afresh<kThreads>();
    const auto statistics = load_statistics<Layout, Tile::kOwnRows>(lane, plan.rows, params,
                                                                    sequence, head, first_query);
    const auto multiply = [&](Tile& sums, const TensorRef& of_queries, const TensorRef& of_keys,
                              int size) {
      const TensorRef &left = arch::afresh(of_queries), &right = arch::afresh(of_keys);
      const typename Loader::Tile tile{lds, 0};
      auto window =
          RowWindow<T>::of(right, sequence.k.entry, plan.group.quotient(head),
                           sequence.k.first + first_key, {0, sequence.k.count - first_key}, size);
      Loader loader;
      loader.fetch(lane, window);
      CKT_KEEP_ROLLED
      for (int done = 0; done < size; done += kChunk) {
        const auto rows = Operand<Layout, kRows, kChunk>::load(lane, size - done, [&](int row) {
          const int query = smaller(first_query + row, sequence.q.count - 1);
          return left.row<const T>(sequence.q.entry, head, sequence.q.first + query) + done;
        });
        arch::block_barrier();
        loader.commit(lane, tile);
        arch::block_barrier();
        window.origin += kChunk;
        window.columns -= kChunk;
        loader.fetch(lane, window);
        multiply_add(lane, sums, rows, tile);
      }
    };
    Scores scores;
    multiply(scores.scores, params.q, params.k, params.head_size);
    multiply(scores.gradients, plan.problem.dout, params.v, params.v_head_size);
    const Lane own = Lane::afresh<kThreads>();
    scores.template differentiate<false>(own, params, sequence, head, first_query, first_key,
                                         statistics);
    scores.mask(own, sequence.band, first_query, first_key);
    CKT_UNROLL
    for (int x = 0; x < Tile::kFragmentsM * Tile::kFragmentsN; ++x) {
      const int m = x / Tile::kFragmentsN, n = x % Tile::kFragmentsN;
      CKT_UNROLL
      for (int e = 0; e < Layout::kValues; ++e) {
        totals.fragments[m][n][e] += scores.gradients.fragments[m][n][e];
      }
    }
  }

  CKT_DEVICE static void store(const Params& plan, Tile& totals, arch::Lds lds) {
    const Origin origin = origin_of(plan);
    const TensorRef& dbias = plan.problem.dbias;
    const int64_t* sizes = plan.problem.dbias_sizes;
    const Lane lane = Lane::afresh<kThreads>();
    arch::block_barrier();
    totals.update(lane, [&](float total, int own, int column) {
      const int row = lane.wave * kRows + Layout::row(lane.index, own);
      arch::lds_store<4>(lds, (row * kPitch + column) * 4, bit_cast<arch::Words<4>>(total));
      return total;
    });
    arch::block_barrier();
    const int rows_summed = sizes[2] == 1 ? kQueries : 1;
    const int columns_summed = sizes[3] == 1 ? kKeys : 1;
    const int width_log2 = sizes[3] == 1 ? 0 : __builtin_ctz(kKeys);
    // Whole waves read LDS, so the spare lanes of the last read what they will not store.
    CKT_KEEP_ROLLED
    for (int begin = lane.wave * arch::kWaveSize; begin < kQueries / rows_summed << width_log2;
         begin += kThreads) {
      const int row = (begin + lane.index) >> width_log2;
      const int column = begin + lane.index - (row << width_log2);
      float total = 0;
      CKT_KEEP_ROLLED
      for (int i = 0; i < rows_summed; ++i) {
        const uint32_t first = (row + i) % kQueries * kPitch + column;
        CKT_KEEP_ROLLED
        for (int j = 0; j < columns_summed; ++j) {
          total += bit_cast<float>(arch::lds_load<4>(lds, (first + j) * 4));
        }
      }
      const int query = origin.query + row, key = origin.key + column;
      if (query >= sizes[2] || key >= sizes[3]) continue;
      const auto write = [&]<class Result>(Result value) {
        Result* first = dbias.row<Result>(origin.sequence, origin.head, query);
        arch::global_store(first + key * dbias.column_stride, value);
      };
      if (dbias.dtype == DType::fp32) {
        write(total);
      } else {
        write(dbias.dtype == DType::fp16 ? arch::from_float<Half>(total).bits
                                         : arch::from_float<BFloat16>(total).bits);
      }
    }
  }
};

}  // namespace ckt::wave
