// Prints the values of the kernels' index functions on gfx942, as JSON, for the page's pictures.
#include <cstdio>

#include "../02_gemm/kernel.hpp"
#include "../04_flash_attention_fwd/kernel.hpp"

using namespace tutorial;

namespace {

struct Pair {
  uint32_t first, second;
  Pair(uint32_t first, uint32_t second) : first(first), second(second) {}
  Pair(map::Tile tile) : Pair(tile.row, tile.column) {}
};

void print(uint32_t value) { std::printf("%u", value); }
void print(Pair pair) { std::printf("[%u, %u]", pair.first, pair.second); }

const char* separator = "{";

// "name": function(i, j) for each i and j, as a list of lists.
template <class Function>
void table(const char* name, int rows, int columns, Function function) {
  std::printf("%s\"%s\": [", separator, name);
  separator = ",\n";
  for (int i = 0; i < rows; ++i) {
    std::printf(i ? ", [" : "[");
    for (int j = 0; j < columns; ++j) {
      if (j) std::printf(", ");
      print(function(i, j));
    }
    std::printf("]");
  }
  std::printf("]");
}

// Where A's vectors lie in LDS, and which elements of a fragment each lane reads.
template <class Letter>
void reads(const char* offsets_name, const char* operand_name) {
  using Unit = typename Gemm<Letter>::Unit;
  constexpr int kCount = Unit::kBytes / sizeof(Half);
  table(offsets_name, Letter::warp_tile, Letter::tile_k / kVector,
        [](int row, int vector) { return Gemm<Letter>::LdsA::offset(row, vector * kVector); });
  table(operand_name, arch::kWaveSize, kCount, [](int lane, int e) {
    return Pair(Unit::a_row(lane, 0), Unit::k_group(lane) * kCount + e);
  });
}

template <class Letter>
void sums(const char* name) {
  using Unit = typename Gemm<Letter>::Unit;
  table(name, arch::kWaveSize, Unit::kValues,
        [](int lane, int e) { return Pair(Unit::a_row(lane, 0), Unit::column(lane, e)); });
}

template <class Letter>
void gemm_order(const char* name, int n) {
  const TileGrid grid = TileGrid::of(3328 / Letter::tile_m, n / Letter::tile_n);
  table(name, 1, grid.order.tiles,
        [&](int, int block) { return Pair(grid.tile_of<Letter::is_cache_aware>(block)); });
}

template <bool kSwizzlesKeys>
void keys(const char* name) {
  using Kernel = Attention<128, true, kSwizzlesKeys, false>;
  table(name, arch::kWaveSize, Kernel::Unit::kValues, [](int lane, int e) {
    return Pair(Kernel::Unit::a_row(lane, 0), Kernel::key_of(Kernel::Unit::column(lane, e)));
  });
}

}  // namespace

int main() {
  reads<KernelN>("offsets_N", "operand_N");
  reads<KernelA>("offsets_A", "operand_A");
  reads<KernelC>("offsets_C", "operand_C");
  reads<KernelD>("offsets_D", "operand_D");

  using Tile = Gemm<KernelD>::TileA;
  table("loaded", arch::kWaveSize, kVector,
        [](int thread, int e) { return Pair(Tile::row(thread, 0), Tile::column(thread) + e); });
  sums<KernelD>("sums");
  keys<false>("scores");
  keys<true>("swizzled_scores");

  gemm_order<KernelG>("order_G_4096", 4096);
  gemm_order<KernelH>("order_H_4096", 4096);
  gemm_order<KernelG>("order_G_4224", 4224);
  gemm_order<KernelH>("order_H_4224", 4224);
  const TileGrid heads = TileGrid::of(64 * 4096 / 128, 1);
  table("attention_orders", 2, heads.order.tiles, [&](int is_cache_aware, int block) {
    return Pair(is_cache_aware ? heads.tile_of<true>(block) : heads.tile_of<false>(block));
  });
  std::printf("}\n");
}
