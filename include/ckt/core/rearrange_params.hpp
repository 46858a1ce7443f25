// What the kernel that copies a convolution's tensor to other strides is told.
#pragma once

#include "ckt/core/conv_params.hpp"
#include "ckt/core/fast_divisor.hpp"

namespace ckt {

// The tensor is a matrix. Its rows are the pixels of all entries, and its columns are runs of
// kVectorBytes of a group's channels. A block moves a tile of kRuns runs.
struct RearrangeParams {
  static constexpr int kRuns = 1024;
  static constexpr int kLog2Threads = 8;
  static constexpr int kMaxRank = kConvAxes + 1;

  struct Side {
    void* data = nullptr;
    int64_t row_strides[kMaxRank] = {};  // The fastest dimension first.
    int64_t group_stride = 0;
    int64_t channel_stride = 0;
    // Those that the source lacks are written as zeros.
    int32_t channels = 0;
    // Every run is whole, dense and aligned.
    int32_t has_vectors = 0;
    // Rows lie closer together than channels do, so neighbouring lanes take neighbouring rows.
    int32_t is_by_rows = 0;
  };

  Side source, destination;
  uint32_t rows = 0;
  uint32_t columns = 0;
  int32_t rank = 0;
  int32_t log2_tile_width = 0;  // At most kLog2Threads.
  FastDivisor row_sizes[kMaxRank - 1];
  FastDivisor runs_per_group;
  FastDivisor tiles_abreast;
};

}  // namespace ckt
