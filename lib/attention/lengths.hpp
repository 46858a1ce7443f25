// What the host can tell of the sequences' lengths, which may be known only on the device.
#pragma once

#include "ckt/map/band.hpp"
#include "request.hpp"

namespace ckt::attention_detail {

// Sequences that are taken to be alike.
struct Alike {
  double count = 0;
  map::Band band = {};
};

// Packed sequences are taken to be as long as the hint, but for the rest, which have one query
// each: the mix that a server sends. With no hint they are all of the mean length.
struct Lengths {
  explicit Lengths(const Request& request);

  Alike longest;
  Alike rest;
  // Whether the lengths are guesses, so that a sequence may end anywhere in a tile.
  bool are_ragged = false;
};

}  // namespace ckt::attention_detail
