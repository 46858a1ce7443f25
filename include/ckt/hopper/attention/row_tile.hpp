// Rows of q, k, v or dout in shared memory: how the copy engine fills them, and how wgmma reads.
#pragma once

#include "ckt/arch/sm90_loads.hpp"
#include "ckt/map/tma_attention_plan.hpp"

namespace ckt::hopper {

// `count` rows of a tensor from row `first`, in a box of `box_rows`. Its other rows become zeros.
struct RowBox {
  int entry;
  int head;
  int first;
  int count;
  int box_rows;
};

// Panels of 128 bytes of each row, with the 128-byte swizzle.
template <class T, int kRows, int kColumns>
struct RowTile {
  static constexpr int kLineBytes = 128;
  static constexpr int kPanelColumns = kLineBytes / sizeof(T);
  static constexpr int kPanels = ceil_div(kColumns, kPanelColumns);
  static constexpr int kPanelBytes = kRows * kLineBytes;
  static constexpr int kBytes = kPanels * kPanelBytes;
  // A wgmma takes 32 bytes of depth.
  static constexpr int kSliceDepth = 32 / sizeof(T);
  static constexpr int kColumnSlices = kColumns / kSliceDepth;
  static constexpr int kRowSlices = kRows / kSliceDepth;

  // `address` is that of the box's first row in the first panel.
  template <class... Policy>
  CKT_DEVICE static void load(const map::RowMap& map, const RowBox& box, uint32_t address,
                              arch::TransactionBarrier barrier, Policy... policy) {
    for_each_panel(map, box, [&](int panel, const arch::BoxCoordinates& at) {
      arch::tma_load(map.boxes, at, address + panel * kPanelBytes, barrier, policy...);
    });
  }

  CKT_DEVICE static void prefetch(const map::RowMap& map, const RowBox& box) {
    for_each_panel(map, box, [&](int, const arch::BoxCoordinates& at) {
      arch::tma_prefetch_to_l2(map.boxes, at);
    });
  }

  // Of the part from this row and column on.
  CKT_DEVICE static uint32_t descriptor(uint32_t tile, int row = 0, int column = 0) {
    return arch::matrix_descriptor(tile + row * kLineBytes + offset_of(column), kPanelBytes);
  }

  // For a product that sums over the columns.
  CKT_DEVICE static uint32_t column_slice(uint32_t descriptor, int index) {
    return descriptor + offset_of(index * kSliceDepth) / 16;
  }

  // For one that sums over the rows, which wgmma calls transposed.
  CKT_DEVICE static uint32_t row_slice(uint32_t descriptor, int index) {
    return descriptor + index * kSliceDepth * kLineBytes / 16;
  }

  // What a lane gives arch::load_matrix or store_matrix for the 16 rows from `first_row`.
  CKT_DEVICE static uint32_t matrix_address(uint32_t tile, int first_row, int slice, int lane) {
    const uint32_t first = (first_row + lane % 16) * kLineBytes + (lane / 16 ^ lane % 8) * 16;
    return tile + slice / 4 * kPanelBytes + (first ^ slice % 4 * 32);
  }

 private:
  CKT_DEVICE static constexpr int offset_of(int column) {
    return column / kPanelColumns * kPanelBytes + column % kPanelColumns * sizeof(T);
  }

  template <class Use>
  CKT_DEVICE static void for_each_panel(const map::RowMap& map, const RowBox& box, Use use) {
    const int count = larger(smaller(box.count, box.box_rows), 0);
    const auto end =
        static_cast<int>(box.entry * map.entry_step + (box.first + count) * map.row_step);
    CKT_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) {
      use(panel, {panel * kPanelColumns, box.head, map.kPlaces - count, end, map.kPlaces});
    }
  }
};

}  // namespace ckt::hopper
