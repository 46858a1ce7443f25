// An array of any rank, as the host sees it.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ckt/core/numbers.hpp"

namespace ckt {

const char* name_of(DType dtype);
// Throws TypeError, which names the types that there are.
DType dtype_named(std::string_view name);

// "(2, 3)" and "(2,)", as Python prints them.
std::string describe_shape(std::span<const int64_t> sizes);

struct StridedArray {
  static constexpr int kMaxRank = 64;

  const char* name = "";  // The argument, for messages.
  void* data = nullptr;
  DType dtype = DType::fp32;
  int rank = 0;
  int64_t sizes[kMaxRank];
  int64_t strides[kMaxRank];  // In elements; may be zero or negative.

  std::span<const int64_t> shape() const { return {sizes, static_cast<size_t>(rank)}; }
  bool is_empty() const;
  void set_row_major(std::span<const int64_t> shape);

  // The addresses from the lowest element to just past the highest. Not for an empty array.
  struct Bounds {
    uintptr_t begin;
    uintptr_t end;
  };
  Bounds bounds() const;

  // True if each dimension steps over all the narrower ones, so that no two elements coincide.
  bool has_nested_strides() const;

  // Stretches to `shape` by NumPy's rules, or throws std::invalid_argument.
  void broadcast_to(std::span<const int64_t> shape);
};

inline bool is_vector_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kVectorBytes == 0;
}

}  // namespace ckt
