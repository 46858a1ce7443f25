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
  static constexpr int kRowLaneBits = 5;
  static constexpr int kInstructions = 0;

  // Each four lanes form a square: NVIDIA serves a read twice as fast when near lanes share it.
  CKT_DEVICE static int a_row(int lane, int i) { return lane / 8 * 2 + lane / 2 % 2 + 8 * i; }
  CKT_DEVICE static int b_row(int lane, int i) { return (lane / 4 % 2 * 2 + lane % 2) * 4 + i; }
  CKT_DEVICE static int k_group(int) { return 0; }
  CKT_DEVICE static int held_row(int e) { return e / kRowsB; }
  CKT_DEVICE static int column(int lane, int e) { return b_row(lane, e % kRowsB); }

  CKT_DEVICE static void multiply(const Words<kBytes>* a, const Words<kBytes>* b,
                                  Vector<float, kValues>& sum) {
    CKT_UNROLL
    for (int k = 0; k < K; ++k) {
      Array<float, kRowsB> of_b;
      CKT_UNROLL
      for (int j = 0; j < kRowsB; ++j) of_b[j] = bit_cast<float>(uint32_t{b[j][k]});
      CKT_UNROLL
      for (int i = 0; i < kRowsA; ++i) {
        const float of_a = bit_cast<float>(uint32_t{a[i][k]});
        // GPU compilers contract each into one instruction, and the simulator's vectorises the
        // loop.
        CKT_UNROLL
        for (int j = 0; j < kRowsB; ++j) sum[i * kRowsB + j] += of_a * of_b[j];
      }
    }
    compute_now(sum);
  }
};

}  // namespace ckt::arch
