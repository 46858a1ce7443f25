// The compile-time choices of a wave GEMM. A config is a struct of static members named as
// KernelConfig's fields are; the generator writes it and holds the rules that make it valid.
#pragma once

#include "ckt/arch/arch.hpp"
#include "ckt/map/swizzle.hpp"
#include "ckt/wave/panels.hpp"

namespace ckt::wave {

enum class Pipeline { mem, compv3, compv4, comp_async, preshuffle, pingpong };
enum class Scheduler { intrawave, interwave };
enum class EpilogueKind { cshuffle, direct };
// What is adjacent in memory: an operand's depth, its rows (M or N), or perhaps nothing.
enum class Contiguous { depth, rows, neither };

// What follows from a config.
template <class Config>
struct Shape {
  using Element = typename Config::Element;
  using Unit = arch::MatrixUnit<Element, typename Config::ElementB, Config::warp_tile_m,
                                Config::warp_tile_k>;
  using Sum = Conditional<Config::block_scales, float, SumOf<Element>>;

  static constexpr int kFragment = Config::warp_tile_m;
  static constexpr int kWaves = Config::wave_m * Config::wave_n;
  static constexpr int kThreads = kWaves * arch::kWaveSize;
  static constexpr int kFragmentsM = Config::tile_m / Config::wave_m / kFragment;
  static constexpr int kFragmentsN = Config::tile_n / Config::wave_n / kFragment;
  static constexpr int kDepth = Config::tile_k;
  static constexpr int kSlices = kDepth / Config::warp_tile_k;

  // A stage in LDS is A's tile, then B's unless it bypasses LDS.
  static constexpr bool kStagesB = Config::pipeline != Pipeline::preshuffle;
  static constexpr int kRowBytes = kDepth * sizeof(Element);
  static constexpr int kOffsetOfB = Config::tile_m * kRowBytes;
  static constexpr int kStageBytes = kOffsetOfB + (kStagesB ? Config::tile_n * kRowBytes : 0);
  using Rows = map::SwizzledRows<kRowBytes, kFragment>;
  static constexpr bool kLoadsToLds = Config::prefetch == 0;

  // An operand whose rows are adjacent in memory is transposed: by the reads from LDS if it goes
  // there straight, and else by the stores. CDNA then has layouts under which neither conflicts.
  template <int kRows, Contiguous kContiguous>
  using Layout = Conditional<
      kContiguous != Contiguous::rows || arch::kWaveSize != 64, Rows,
      Conditional<kLoadsToLds, DepthPanels<kDepth>,
                  Conditional<(kRowBytes >= 64), RowPanels<kRows, sizeof(Element) == 1>, Rows>>>;

  // A lane gathers its operand of one slice in pieces. With each, the lanes read adjacent bytes.
  static constexpr int kPieceBytes = smaller(Unit::kBytes, kVectorBytes);
  static constexpr int kPieces = Unit::kBytes / kPieceBytes;
  CKT_DEVICE static uint32_t byte_of_piece(int lane, int slice, int piece) {
    return (slice * kPieces + piece) * (kRowBytes / kSlices / kPieces) +
           Unit::k_group(lane) * kPieceBytes;
  }

  CKT_DEVICE static int first_row(int wave) {
    return wave / Config::wave_n * kFragmentsM * kFragment;
  }
  CKT_DEVICE static int first_column(int wave) {
    return wave % Config::wave_n * kFragmentsN * kFragment;
  }
};

// A lane's place in its block.
struct Lane {
  int thread;
  int index;
  int wave;

  // Of a thread's index. It tells the compiler the range again.
  CKT_INLINE static constexpr int mask_of(int threads) {
    int mask = 1;
    while (mask < threads - 1) mask = 2 * mask + 1;
    return mask;
  }

  // Each phase of an item asks again, so that one phase's addresses take no registers in another.
  template <int kThreads>
  CKT_DEVICE static Lane afresh() {
    constexpr int kMask = mask_of(kThreads);
    const int thread = arch::fresh_thread_index() & kMask;
    return {thread, thread % arch::kWaveSize, arch::wave_index()};
  }
};

}  // namespace ckt::wave
