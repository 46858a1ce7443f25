// A MatrixUnit (see cdna.hpp) of plain fused multiply-adds, for 32-lane waves whose matrix
// instructions lack fp32.
#pragma once

namespace ckt::arch {

template <int S, int K>
struct FmaUnit {
  static_assert(S == 16 && K == 4 && kWaveSize == 32);
  static constexpr int kBytes = K * sizeof(float);
  static constexpr int kRowsA = 2;
  static constexpr int kRowsB = 4;
  static constexpr int kValues = kRowsA * kRowsB;
  static constexpr int kRun = kRowsB;
  static constexpr int kInstructions = 0;

  // Each four lanes form a square: NVIDIA serves a read twice as fast when near lanes share it.
  CKT_DEVICE static int a_row(int lane, int i) { return lane / 8 * 2 + lane / 2 % 2 + 8 * i; }
  CKT_DEVICE static int b_row(int lane, int i) { return (lane / 4 % 2 * 2 + lane % 2) * 4 + i; }
  CKT_DEVICE static int k_group(int) { return 0; }
  CKT_DEVICE static int row(int lane, int e) { return a_row(lane, e / kRowsB); }
  CKT_DEVICE static int column(int lane, int e) { return b_row(lane, e % kRowsB); }

  CKT_DEVICE static void multiply(const Words<kBytes>* a, const Words<kBytes>* b,
                                  Vector<float, kValues>& sum) {
    CKT_UNROLL
    for (int k = 0; k < K; ++k) {
      CKT_UNROLL
      for (int e = 0; e < kValues; ++e) {
        // GPU compilers contract this into one instruction.
        sum[e] += bit_cast<float>(uint32_t{a[e / kRowsB][k]}) *
                  bit_cast<float>(uint32_t{b[e % kRowsB][k]});
      }
    }
    compute_now(sum);
  }
};

}  // namespace ckt::arch
