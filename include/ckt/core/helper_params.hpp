// What the kernels that copy operands, and GEMM's reduction, are told.
#pragma once
#include "ckt/core/fast_divisor.hpp"
#include "ckt/core/numbers.hpp"

namespace ckt {

// Copies strided lines into dense ones of whole vectors, padding them with zeros. A thread writes
// one vector, or, where the source is `crosswise`, one of each of the lines that share a word.
struct RepackParams {
  const void* source = nullptr;
  void* destination = nullptr;
  DType source_dtype = DType::fp32;
  int32_t source_is_shuffled = 0;
  int32_t shuffles = 0;
  // Neighbouring lines are adjacent in the source, which starts and steps on whole words.
  int32_t crosswise = 0;
  int64_t lines = 0;
  int64_t length = 0;
  int64_t pitch = 0;
  int64_t step = 0;
  int64_t inner_batch = 1;
  int64_t batch_strides[2] = {};
  int64_t padded_lines = 0;
  int64_t vectors_per_line = 0;
  int64_t threads_per_matrix = 0;
  int64_t first_thread = 0;
  int64_t threads = 0;
};

// Crosswise, this many threads side by side read neighbouring words.
inline constexpr int kRepackAbreast = 16;

// Carries bytes to the device in a kernel's argument, which, unlike a copy from the host, never
// waits, and which a graph captures by value.
struct UploadParams {
  static constexpr int kCapacity = 4064;

  void* destination = nullptr;
  int64_t bytes = 0;  // Whole vectors.
  alignas(kVectorBytes) unsigned char payload[kCapacity];
};

// The sums that a thread of the reduction takes.
inline constexpr int kReduceRun = 4;
// The most workers that share tiles under Stream-K.
inline constexpr int kMaxSharers = 4096;

}  // namespace ckt
