// The entry point of one instruction set, for all three of attention's operations.
#include "ckt/cpu/attention/backward.hpp"
#include "ckt/cpu/attention/decode.hpp"
#include "ckt/cpu/attention/forward.hpp"
#include "ckt/cpu/attention/statistics.hpp"

CKT_CPU_ENTRY(attention, _flash)(const void* launch) {
  using namespace ckt::cpu::CKT_CPU_ISA;
  static constexpr ckt::cpu::AttentionKernel kKernel = {
      .most_decode_rows = attention::kMostDecodeRows,
      .packing_rows = kHasMatrixUnit ? 64 : 16,
      .least_work = kHasMatrixUnit ? 4e5 : 1e5,
      .forward = attention::forward,
      .decode = attention::decode,
      .merge = attention::merge,
      .find_statistics = attention::find_statistics,
      .backward = attention::backward};
  ckt::cpu::run_attention(kKernel, launch);
}
