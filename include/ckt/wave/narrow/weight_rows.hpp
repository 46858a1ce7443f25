// A fragment of weights in LDS, as the matrix unit's first operand. NVIDIA wants a lane's two rows
// in alternate registers, so they alternate here; pixels, which cannot, are the second operand.
#pragma once

#include "ckt/wave/narrow/window.hpp"

namespace ckt::narrow {

template <class Unit, int kDepth>
struct WeightRows {
  static constexpr uint32_t kBytes = kFragment * kDepth * 2;
  // A lane's rows are this far apart.
  static constexpr int kLaneRows = kFragment / Unit::kRowsA;

  // Words from `first` on of a row's depth, all of which are one lane's.
  template <int kCount>
  CKT_DEVICE static void store(arch::Lds lds, uint32_t start, uint32_t row, uint32_t first,
                               arch::Words<4 * kCount> words) {
    CKT_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const uint32_t word = (first % kRowWords + i) * Unit::kRowsA + row / kLaneRows;
      arch::lds_store<4>(lds, start + place(row % kLaneRows, first / kRowWords, word),
                         arch::Words<4>{words[i]});
    }
  }

  CKT_DEVICE static void load(arch::Words<Unit::kBytes> (&rows)[Unit::kRowsA], arch::Lds lds,
                              uint32_t start) {
    const int lane = lane_index();
    CKT_UNROLL
    for (int first = 0; first < kRowWords * Unit::kRowsA; first += kReadWords) {
      const auto words = arch::lds_load<4 * kReadWords>(
          lds, start + place(Unit::a_row(lane, 0), Unit::k_group(lane), first));
      CKT_UNROLL
      for (int i = 0; i < kReadWords; ++i) {
        rows[(first + i) % Unit::kRowsA][(first + i) / Unit::kRowsA] = words[i];
      }
    }
  }

 private:
  static constexpr int kRowWords = Unit::kBytes / 4;
  static constexpr int kReadWords = smaller(kRowWords * Unit::kRowsA, 4);
  static constexpr int kGroups = kDepth * 2 / Unit::kBytes;

  // Neighbouring lanes read neighbouring words.
  CKT_DEVICE static uint32_t place(uint32_t row, uint32_t group, uint32_t word) {
    const uint32_t lane = Unit::kRowsA > 1 ? row * kGroups + group : group * kLaneRows + row;
    return ((word / kReadWords * kGroups * kLaneRows + lane) * kReadWords + word % kReadWords) * 4;
  }
};

}  // namespace ckt::narrow
