// CDNA's matrix unit.
//
// Every target has a MatrixUnit<T, S, K>, which adds an S x K slice of A times an S x K slice of
// B, transposed, into an S x S accumulator that is spread over a wave:
//   - A lane holds kBytes of consecutive depth, starting at k_group(lane) * kBytes, from rows
//     a_row(lane, i < kRowsA) of A and b_row(lane, i < kRowsB) of B. The hardware may number that
//     depth otherwise, which is harmless as A and B agree.
//   - Its value e < kValues is at (row(lane, e), column(lane, e)), in runs of kRun columns.
#pragma once

namespace ckt::arch {

template <int kPartBytes, int kBytes>
CKT_DEVICE Words<kPartBytes> part_of(const Words<kBytes>& whole, int index) {
  Words<kPartBytes> part;
  CKT_UNROLL
  for (int i = 0; i < kPartBytes / 4; ++i) part[i] = whole[index * (kPartBytes / 4) + i];
  return part;
}

template <class T, int S, int K>
struct MatrixUnit {
  static constexpr int kGroups = kWaveSize / S;
  static constexpr int kBytes = K / kGroups * sizeof(T);
  static constexpr int kRowsA = 1;
  static constexpr int kRowsB = 1;
  static constexpr int kValues = S * S / kWaveSize;
  static constexpr int kRun = 4;
#ifdef CKT_FAMILY_CDNA4
  static constexpr int kInstructionBytes = sizeof(T) == 4 ? 4 : smaller(kBytes, 16);
#else
  static constexpr int kInstructionBytes = sizeof(T) == 4 ? 4 : 8;
#endif
  static constexpr int kInstructions = kBytes / kInstructionBytes;

  CKT_DEVICE static int a_row(int lane, int) { return lane % S; }
  CKT_DEVICE static int b_row(int lane, int) { return lane % S; }
  CKT_DEVICE static int k_group(int lane) { return lane / S; }
  CKT_DEVICE static int row(int lane, int) { return lane % S; }
  CKT_DEVICE static int column(int lane, int e) {
    return 4 * kGroups * (e / 4) + 4 * (lane / S) + e % 4;
  }

  // B goes first, so that a lane owns runs of columns and not of rows.
  CKT_DEVICE static void multiply(const Words<kBytes>* a, const Words<kBytes>* b,
                                  Vector<float, kValues>& sum) {
    CKT_UNROLL
    for (int i = 0; i < kInstructions; ++i) {
      sum = mfma<T, S, K / kInstructions>(part_of<kInstructionBytes, kBytes>(b[0], i),
                                          part_of<kInstructionBytes, kBytes>(a[0], i), sum);
    }
  }
};

}  // namespace ckt::arch
