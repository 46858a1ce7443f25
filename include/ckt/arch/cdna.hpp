// CDNA's matrix unit.
//
// Every target has a MatrixUnit<A, B, S, K>, which adds an S x K slice of A times an S x K slice of
// B, transposed, into an S x S accumulator of SumOf<A> that is spread over a wave:
//   - A lane holds kBytes of the depth from rows a_row(lane, i < kRowsA) of A and
//     b_row(lane, i < kRowsB) of B. Lanes of one k_group(lane) hold the same part of the depth, and
//     the groups all of it. Which part is the caller's choice, so long as A and B agree.
//   - Its value e < kValues is at (a_row(lane, held_row(e)), column(lane, e)), in runs of kRun
//     columns. Lanes whose indices differ only in kRowLaneBits hold the same rows.
#pragma once

#include "ckt/arch/parts.hpp"

namespace ckt::arch {

template <class A, class B, int S, int K>
struct MatrixUnit {
  static constexpr int kGroups = kWaveSize / S;
  static constexpr int kBytes = K / kGroups * sizeof(A);
  static constexpr int kRowsA = 1;
  static constexpr int kRowsB = 1;
  static constexpr int kValues = S * S / kWaveSize;
  static constexpr int kRun = 4;
  static constexpr int kRowLaneBits = kWaveSize - S;
#if defined(CKT_FAMILY_CDNA2)
  static constexpr int kInstructionBytes = sizeof(A) == 2 ? 8 : 4;
#elif defined(CKT_FAMILY_CDNA3)
  static constexpr int kInstructionBytes = sizeof(A) == 4 ? 4 : 8;
#else
  static constexpr int kInstructionBytes = sizeof(A) == 4                ? 4
                                           : !is_byte_float(kDTypeOf<A>) ? smaller(kBytes, 16)
                                           : kBytes == 32                ? 32
                                                                         : 8;
#endif
  static constexpr int kInstructions = kBytes / kInstructionBytes;

  CKT_DEVICE static int a_row(int lane, int) { return lane % S; }
  CKT_DEVICE static int b_row(int lane, int) { return lane % S; }
  CKT_DEVICE static int k_group(int lane) { return lane / S; }
  CKT_DEVICE static int held_row(int) { return 0; }
  CKT_DEVICE static int column(int lane, int e) {
    return 4 * kGroups * (e / 4) + 4 * (lane / S) + e % 4;
  }

  // B goes first, so that a lane owns runs of columns and not of rows.
  CKT_DEVICE static void multiply(const Words<kBytes>* a, const Words<kBytes>* b,
                                  Vector<SumOf<A>, kValues>& sum) {
    CKT_UNROLL
    for (int i = 0; i < kInstructions; ++i) {
      sum = mfma<B, A, S, K / kInstructions>(part_of<kInstructionBytes, kBytes>(b[0], i),
                                             part_of<kInstructionBytes, kBytes>(a[0], i), sum);
    }
  }
};

}  // namespace ckt::arch
