// The entry points of one instruction set. Each serves all three of convolution's directions.
#include "ckt/cpu/conv/packed.hpp"
#include "ckt/cpu/conv/packed_weight.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {
constexpr ConvKernel kPackedKernel = {.is_direct = false,
                                      .per_word = kPer,
                                      .row_unit = kHasMatrixUnit ? kLanes : 1,
                                      .tile_columns = kTileColumns,
                                      .word_unit = kWordUnit,
                                      .most_words = kMostChunkWords,
                                      .rate = kHasMatrixUnit ? 300 : 2 * kLanes * kPer,
                                      .packed = &kPackedKernel,
                                      .pack_filters = pack_filters,
                                      .convolve = convolve_packed,
                                      .sum_weights = sum_weights_packed,
                                      .add_splits = add_splits};
}

CKT_CPU_ENTRY(conv, _packed)(const void* launch) {
  ckt::cpu::run_conv(ckt::cpu::CKT_CPU_ISA::conv::kPackedKernel, launch);
}

// The direct kernel has no use for products of pairs.
#if !defined(CKT_CPU_AVX512_BF16)
#include "ckt/cpu/conv/direct.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {
constexpr ConvKernel kDirectKernel = {.is_direct = true,
                                      .per_word = 1,
                                      .row_unit = 1,
                                      .tile_columns = kLanes,
                                      .word_unit = 1,
                                      .most_words = 0,
                                      .rate = kLanes,
                                      .packed = &kPackedKernel,
                                      .pack_filters = pack_filters_direct,
                                      .convolve = convolve_direct,
                                      .sum_weights = sum_weights_direct,
                                      .add_splits = add_splits};
}

CKT_CPU_ENTRY(conv, _direct)(const void* launch) {
  ckt::cpu::run_conv(ckt::cpu::CKT_CPU_ISA::conv::kDirectKernel, launch);
}
#endif
