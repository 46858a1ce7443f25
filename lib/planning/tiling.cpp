#include "ckt/host/tiling.hpp"

#include "ckt/host/strided_array.hpp"

namespace ckt::tiled {
namespace {

Style style_of(const Row& row) {
  if (row.has("isa")) return Style::cpu;
  const std::string& pipeline = row.text("pipeline");
  return pipeline.starts_with("direct") ? Style::direct
         : pipeline == "tma"            ? Style::tma
         : row.text("layout") == "any"  ? Style::gather
                                        : Style::vector;
}

}  // namespace

Tiling::Tiling(const Kernel& source)
    : kernel(&source), style(style_of(source.row)), dtype(dtype_named(source.row.text("dtype"))) {
  if (style == Style::cpu || style == Style::direct) return;
  const Row& row = source.row;
  if (style != Style::gather) {
    order_a = row.text("layout")[0];
    order_b = row.text("layout")[1];
  }
  tf32 = row.has("tf32") && row.integer("tf32");
  needs_shuffled_b = row.text("pipeline") == "preshuffle";
  takes_turns = row.text("pipeline") == "pingpong";
  tile_m = row.integer("tile_m");
  tile_n = row.integer("tile_n");
  tile_k = row.integer("tile_k");
  wave_m = row.integer("wave_m");
  wave_n = row.integer("wave_n");
  if (style == Style::tma) cluster_m = row.integer("cluster_m");
  steps_in_flight = row.integer("steps_in_flight");
  blocks_per_cu = row.integer("blocks_per_cu");
}

}  // namespace ckt::tiled
