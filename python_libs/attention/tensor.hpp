// Arrays by attention's four axes, whichever of their dimensions those are.
#pragma once

#include "array.hpp"
#include "ckt/core/attention_params.hpp"

namespace ckt::python {

// Each is a dimension counted from the end, with 1 for the last, or 0 for none. An array that is
// too short to have one is broadcast along it.
struct Axes {
  int entry, head, row, column;
};

inline int64_t size_along(const StridedArray& array, int axis) {
  return axis == 0 || axis > array.rank ? 1 : array.sizes[array.rank - axis];
}

// Zero along a single element, where a library may have left any number.
inline int64_t stride_along(const StridedArray& array, int axis) {
  return size_along(array, axis) > 1 ? array.strides[array.rank - axis] : 0;
}

TensorRef ref_of(const StridedArray& array, const Axes& axes);

struct Layout {
  Axes axes;
  int rank;
  const char* form;  // For messages.
};

inline constexpr Layout kHeadsFirst = {
    {4, 3, 2, 1}, 4, "(batch, heads, sequence, dim) in layout 'bhsd'"};
inline constexpr Layout kSequenceFirst = {
    {4, 2, 3, 1}, 4, "(batch, sequence, heads, dim) in layout 'bshd'"};
inline constexpr Layout kPacked = {{0, 2, 3, 1}, 3, "(tokens, heads, dim) with cu_seqlens"};

const Layout& read_layout(nb::handle value);

inline constexpr TypeSet kForwardTypes = {DType::fp32, DType::fp16, DType::bf16, DType::fp8};

// q, k or v, or what has the shape of one.
struct Tensor : Array {
  using Array::Array;

  // Throws unless the array, which has been read, has that form and sizes that kernels take.
  void lay_out(const Layout& wanted);

  int64_t size(int Axes::* axis) const { return size_along(*this, layout->axes.*axis); }
  int64_t entries() const { return size(&Axes::entry); }
  int32_t heads() const { return static_cast<int32_t>(size(&Axes::head)); }
  int32_t rows() const { return static_cast<int32_t>(size(&Axes::row)); }
  int32_t columns() const { return static_cast<int32_t>(size(&Axes::column)); }
  TensorRef ref() const;

  const Layout* layout = nullptr;
};

void require_one_size(const Tensor& one, const Tensor& other, int Axes::* axis);

// Throws "<name> has shape <its shape>, but <complaint>".
[[noreturn]] void refuse_shape(const StridedArray& array, const std::string& complaint);

}  // namespace ckt::python
