// The index maps as C functions, for test_index_maps.py.
#include "ckt/map/swizzle.hpp"
#include "ckt/map/tile_order.hpp"

using namespace ckt;

namespace {

template <int kRowBytes>
uint32_t offset_in(int fragment_rows, uint32_t row, uint32_t byte) {
  return fragment_rows == 16 ? map::SwizzledRows<kRowBytes, 16>::offset(row, byte)
                             : map::SwizzledRows<kRowBytes, 32>::offset(row, byte);
}

}  // namespace

extern "C" {

uint32_t quotient(uint32_t dividend, uint32_t divisor) {
  return FastDivisor::of(divisor).quotient(dividend);
}

// Gives row * columns + column.
uint32_t tile(uint32_t rows, uint32_t columns, uint32_t band, uint32_t dies, uint32_t worker) {
  const map::Tile found = map::TileOrder::of(rows, columns, band, dies).tile(worker);
  return found.row < rows && found.column < columns ? found.row * columns + found.column : ~0u;
}

uint32_t swizzle(int row_bytes, int fragment_rows, uint32_t row, uint32_t byte) {
  const auto offset = row_bytes == 32    ? offset_in<32>
                      : row_bytes == 64  ? offset_in<64>
                      : row_bytes == 128 ? offset_in<128>
                      : row_bytes == 256 ? offset_in<256>
                                         : offset_in<512>;
  return offset(fragment_rows, row, byte);
}
}
