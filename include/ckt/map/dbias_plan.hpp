// How the gradient of a bias is cut into items on a GPU.
#pragma once

#include "ckt/map/attention_plan.hpp"

namespace ckt::map {

// An item is a tile of dbias's queries and keys, of one of its sequences and heads. Items go by
// sequence, head, tile of queries and tile of keys, and block b takes item first_item + b.
struct DbiasPlan {
  AttentionBackwardParams problem;
  RowStatistics rows;
  FastDivisor group;
  // Of dbias. Items stay below 2^31, so a batch with more takes several launches.
  FastDivisor heads;
  FastDivisor query_tiles;
  FastDivisor key_tiles;
  int64_t first_sequence = 0;
  uint32_t first_item = 0;
};

}  // namespace ckt::map
