// Attention's index maps against brute force.
#include <map>
#include <random>
#include <set>
#include <tuple>

#include "check.hpp"
#include "ckt/map/attention_plan.hpp"

using namespace ckt;
using namespace ckt::map;

namespace {

using Positions = std::set<int>;

Positions positions_of(Span span) {
  Positions positions;
  for (int position = span.begin; position < span.end; ++position) positions.insert(position);
  return positions;
}

// Those of `count` others that any, or all, of the existing positions of `of` are paired with.
template <class Pairs>
Positions paired(Span of, int existing, int count, bool by_all, Pairs pairs) {
  Positions found;
  for (int other = 0; other < count; ++other) {
    bool any = false, all = true;
    for (int own = of.begin; own < smaller(of.end, existing); ++own) {
      any |= pairs(own, other);
      all &= pairs(own, other);
    }
    if (by_all ? all : any) found.insert(other);
  }
  return found;
}

void check_band(const AttentionParams& p) {
  const Band band = sequence_of<false>(p, 0).band;
  const int diagonal = p.bottom_right ? p.keys - p.queries : 0;
  const auto sees = [&](int query, int key) {
    return key >= query + diagonal - p.left && key <= query + diagonal + p.right;
  };
  const auto is_seen = [&](int key, int query) { return sees(query, key); };
  CHECK(band.diagonal == diagonal);
  for (int begin = 0; begin < 8; ++begin) {
    for (const int size : {1, 2, 5}) {
      const Span of{begin, begin + size};
      CHECK(positions_of(band.keys_of(of)) == paired(of, p.queries, p.keys, false, sees));
      CHECK(positions_of(band.queries_of(of)) == paired(of, p.keys, p.queries, false, is_seen));
      CHECK(begin >= p.queries ||
            positions_of(band.keys_of_all(of)) == paired(of, p.queries, p.keys, true, sees));
      CHECK(begin >= p.keys ||
            positions_of(band.queries_of_all(of)) == paired(of, p.keys, p.queries, true, is_seen));
    }
  }
}

// How often the grid's items reach each (sequence, line, row of the tensor, split).
auto visits(const TileGrid& grid, const IndexRef& starts, int64_t sequences, int rows) {
  std::map<std::tuple<int64_t, int, int, int>, int> counts;
  for (uint32_t item = 0; item < grid.items; ++item) {
    const LineTile tile = tile_of(grid, item, starts, sequences, rows);
    CHECK(tile.sequence >= 0 && tile.sequence < sequences + (starts.data != nullptr));
    CHECK(tile.first >= 0 && tile.first % grid.positions.divisor == 0);
    const Rows own = rows_of(starts, tile.sequence, sequences, rows);
    CHECK(own.first >= 0 && own.count >= 0 && own.first + own.count <= rows);
    for (int i = tile.first; i < smaller<int>(tile.first + grid.positions.divisor, own.count);
         ++i) {
      ++counts[{tile.sequence, tile.line, own.first + i, tile.split}];
    }
  }
  return counts;
}

TileGrid packed_grid(int lines, int sequences, int rows, int positions, int splits) {
  return TileGrid::of(lines, lines, TileGrid::packed_tiles(rows, sequences, positions), positions,
                      splits, 2);
}

}  // namespace

TEST(a_band_has_the_pairs_that_the_window_defines) {
  for (const int queries : {0, 1, 3, 7}) {
    for (const int keys : {0, 1, 4, 7}) {
      for (const int left : {0, 2, kMaxPositions}) {
        for (const int right : {0, 1, 3, kMaxPositions}) {
          for (const int bottom_right : {0, 1}) {
            check_band({.sequences = 1,
                        .queries = queries,
                        .keys = keys,
                        .bottom_right = bottom_right,
                        .left = left,
                        .right = right});
          }
        }
      }
    }
  }
}

TEST(the_longest_sequences_overflow_nothing) {
  for (const int queries : {1, kMaxPositions}) {
    for (const int keys : {1, kMaxPositions}) {
      const Band band =
          sequence_of<false>({.sequences = 1, .queries = queries, .keys = keys}, 0).band;
      for (const int query : {0, queries - 1}) {
        const Span seen = band.keys_of(Span{query, query + 256});
        CHECK(seen.begin == 0 && seen.end == keys);
      }
      const Span seeing = band.queries_of(Span{keys - 1, keys + 255});
      CHECK(seeing.begin == 0 && seeing.end == queries);
    }
  }
}

TEST(blocks_and_parts_cover_a_span) {
  for (int begin = 0; begin < 9; ++begin) {
    for (int end = 0; end < 20; ++end) {
      Positions touched;
      for (const int position : positions_of({begin, end})) touched.insert(position / 4);
      const Span blocks = Span{begin, end}.blocks(4);
      CHECK(positions_of(blocks) == touched);
      for (const int parts : {1, 3, 7}) {
        int next = blocks.begin;
        for (int index = 0; index < parts; ++index) {
          const Span part = blocks.part(index, parts);
          const int fair = (blocks.end - blocks.begin + parts - 1 - index) / parts;
          CHECK(part.begin == next && part.end == next + fair);
          next = part.end;
        }
        CHECK(next == blocks.end);
      }
    }
  }
}

TEST(a_batch_is_covered_once_whatever_the_sections) {
  for (const int section_lines : {1, 2, 4, 15, 100}) {
    for (const int splits : {1, 3}) {
      for (const int backwards : {0, 1}) {
        TileGrid grid = TileGrid::of(5 * 3, 3, ceil_div(11, 4), 4, splits, section_lines);
        grid.backwards = backwards;
        const auto counts = visits(grid, {}, 5, 11);
        CHECK(std::ssize(counts) == 5 * 3 * 11 * splits);
        for (const auto& [place, count] : counts) CHECK(count == 1);
        CHECK(tile_of(grid, 0, {}, 5, 11).first == (backwards ? 8 : 0));
      }
    }
  }
}

TEST(a_section_ends_before_the_next_starts) {
  TileGrid grid = TileGrid::of(7, 1, 3, 4, 2, 3);
  grid.first_sequence = int64_t{1} << 40;
  for (uint32_t item = 0; item < grid.items; ++item) {
    CHECK((tile_of(grid, item, {}, 7, 12).sequence - grid.first_sequence) / 3 == item / 18);
  }
}

TEST(packed_rows_are_each_covered_once_by_their_own_sequence) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const int sequences = random() % 6, positions = 1 + random() % 5, splits = 1 + random() % 2;
    std::vector<int64_t> starts{0};
    for (int i = 0; i < sequences; ++i)
      starts.push_back(starts.back() + random() % 3 * (random() % 7));
    const int rows = static_cast<int>(starts.back() + random() % 2 * (random() % 9));
    TileGrid grid = packed_grid(3, sequences, rows, positions, splits);
    grid.backwards = trial % 2;
    const auto counts = visits(grid, {starts.data(), 1, 1}, sequences, rows);
    CHECK(std::ssize(counts) == 3 * rows * splits);
    starts.push_back(rows);
    for (const auto& [place, count] : counts) {
      const auto [sequence, line, row, split] = place;
      CHECK(count == 1 && row >= starts[sequence] && row < starts[sequence + 1]);
    }
  }
}

TEST(bad_boundaries_lead_nowhere_outside) {
  std::mt19937 random(2);
  const int64_t values[] = {INT64_MIN, INT32_MIN, -1, 0, 3, 11, 20, 21, INT32_MAX, INT64_MAX};
  size_t reached = 0;
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<int64_t> starts(1 + random() % 6);
    for (int64_t& start : starts) start = values[random() % std::size(values)];
    const int sequences = static_cast<int>(starts.size()) - 1;
    reached +=
        visits(packed_grid(2, sequences, 20, 4, 1), {starts.data(), 1, 1}, sequences, 20).size();
  }
  CHECK(reached > 0);
}

TEST(packed_padding_has_rows_but_sees_no_keys) {
  const int32_t of_queries[] = {0, 9, 2, 9, 5}, of_keys[] = {0, 4, 6};
  const AttentionParams p{.sequences = 2,
                          .queries = 8,
                          .keys = 10,
                          .query_starts = {of_queries, 2},
                          .key_starts = {of_keys}};
  const Sequence second = sequence_of<false>(p, 1), padding = sequence_of<false>(p, 2);
  CHECK(second.token(p, 1) == 3 && second.q.count == 3 && second.k.first == 4);
  CHECK(positions_of(second.band.keys_of(2)) == Positions{0, 1});
  CHECK(padding.index == 1 && padding.q.first == 5 && padding.q.count == 3);
  CHECK(padding.k.first == 6 && padding.k.count == 4 && padding.band.keys_of(0).is_empty());
}

TEST(a_cache_clamps_lengths_and_slots) {
  const int64_t lengths[] = {5, -3, 15, INT64_MAX}, slots[] = {2, -1, 3, INT64_MAX};
  const AttentionParams p{.sequences = 4,
                          .queries = 2,
                          .keys = 16,
                          .has_cache = 1,
                          .cache = {.entries = 3,
                                    .slots = 3,
                                    .capacity = 16,
                                    .lengths = {lengths, 1, 1},
                                    .slot_of_sequence = {slots, 1, 1},
                                    .new_keys = 2}};
  const int64_t entries[] = {2, 0, 2, 2}, counts[] = {7, 2, 16, 16};
  for (int i = 0; i < 4; ++i) {
    const Sequence sequence = sequence_of<true>(p, i);
    CHECK(sequence.k.entry == entries[i] && sequence.k.count == counts[i]);
    CHECK(sequence.band.diagonal == counts[i] - 2);
  }
}
