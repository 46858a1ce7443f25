// The compile-time choices of a wave GEMM. A config is a struct of static members named as
// KernelConfig's fields are; the generator writes it and holds the rules that make it valid.
#pragma once

#include "ckt/arch/arch.hpp"
#include "ckt/map/swizzle.hpp"

namespace ckt::wave {

enum class Pipeline { mem, compv3, compv4, comp_async };
enum class Scheduler { intrawave, interwave };
enum class EpilogueKind { cshuffle, direct };
// What is adjacent in memory: an operand's depth, its rows (M or N), or perhaps nothing.
enum class Contiguous { depth, rows, neither };

// What follows from a config.
template <class Config>
struct Shape {
  using Element = typename Config::Element;
  using Unit = arch::MatrixUnit<Element, Config::warp_tile_m, Config::warp_tile_k>;

  static constexpr int kFragment = Config::warp_tile_m;
  static constexpr int kWaves = Config::wave_m * Config::wave_n;
  static constexpr int kThreads = kWaves * arch::kWaveSize;
  static constexpr int kFragmentsM = Config::tile_m / Config::wave_m / kFragment;
  static constexpr int kFragmentsN = Config::tile_n / Config::wave_n / kFragment;
  static constexpr int kDepth = Config::tile_k;
  static constexpr int kSlices = kDepth / Config::warp_tile_k;

  // A stage in LDS is A's tile, then B's, both with the depth contiguous.
  static constexpr int kRowBytes = kDepth * sizeof(Element);
  static constexpr int kOffsetOfB = Config::tile_m * kRowBytes;
  static constexpr int kStageBytes = kOffsetOfB + Config::tile_n * kRowBytes;
  using Rows = map::SwizzledRows<kRowBytes, kFragment>;
};

// A lane's place in its block.
struct Lane {
  int thread = arch::thread_index();
  int index = static_cast<unsigned>(thread) % arch::kWaveSize;
  int wave = arch::wave_index();
};

}  // namespace ckt::wave
