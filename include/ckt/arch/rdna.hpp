// RDNA's matrix unit. cdna.hpp describes the members.
#pragma once

#include "ckt/arch/fma_unit.hpp"
#include "ckt/arch/parts.hpp"

namespace ckt::arch {

template <class A, class B, int S, int K>
struct MatrixUnit {
  static_assert(S == 16 && K % 16 == 0);
  static constexpr int kRowsA = 1;
  static constexpr int kRowsB = 1;
  static constexpr int kValues = 8;
  static constexpr int kRowLaneBits = 16;
  static constexpr int kInstructions = K / 16;

  CKT_DEVICE static int a_row(int lane, int) { return lane % 16; }
  CKT_DEVICE static int b_row(int lane, int) { return lane % 16; }
  CKT_DEVICE static int held_row(int) { return 0; }

#ifdef CKT_FAMILY_RDNA3
  // Both half-waves hold the whole slice, and take turns in the result's columns.
  static constexpr int kBytes = K * sizeof(A);
  static constexpr int kRun = 1;
  CKT_DEVICE static int k_group(int) { return 0; }
  CKT_DEVICE static int column(int lane, int e) { return 2 * e + lane / 16; }
#else
  static constexpr int kBytes = K / 2 * sizeof(A);
  static constexpr int kRun = 8;
  CKT_DEVICE static int k_group(int lane) { return lane / 16; }
  CKT_DEVICE static int column(int lane, int e) { return 8 * (lane / 16) + e; }
#endif

  CKT_DEVICE static void multiply(const Words<kBytes>* a, const Words<kBytes>* b,
                                  Vector<SumOf<A>, kValues>& sum) {
    constexpr int kPart = kBytes / kInstructions;
    CKT_UNROLL
    for (int i = 0; i < kInstructions; ++i) {
      sum =
          wmma<B, A, kPart>(part_of<kPart, kBytes>(b[0], i), part_of<kPart, kBytes>(a[0], i), sum);
    }
  }
};

template <int S, int K>
struct MatrixUnit<float, float, S, K> : FmaUnit<S, K> {};

}  // namespace ckt::arch
