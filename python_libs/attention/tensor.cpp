#include "tensor.hpp"

#include "arguments.hpp"
#include "ckt/host/errors.hpp"

namespace ckt::python {

TensorRef ref_of(const StridedArray& array, const Axes& axes) {
  return {array.data,
          stride_along(array, axes.entry),
          stride_along(array, axes.head),
          stride_along(array, axes.row),
          stride_along(array, axes.column),
          array.dtype};
}

const Layout& read_layout(nb::handle value) {
  constexpr const char* kForms = "'bhsd' or 'bshd'";
  if (!PyUnicode_Check(value.ptr())) throw TypeError(must_be("layout", value, kForms));
  if (text_of(value) == "bhsd") return kHeadsFirst;
  if (text_of(value) == "bshd") return kSequenceFirst;
  throw std::invalid_argument(must_be("layout", value, kForms));
}

void Tensor::lay_out(const Layout& wanted) {
  layout = &wanted;
  if (rank != wanted.rank) refuse_shape(*this, join("must be ", wanted.form));
  if (size(&Axes::column) < 1 || size(&Axes::column) > kMaxHeadSize) {
    refuse_shape(*this,
                 join("its head size, the last dimension, must be from 1 to ", kMaxHeadSize));
  }
  if (size(&Axes::row) > kMaxPositions || size(&Axes::head) > kMaxPositions) {
    throw UnsupportedError(join(name, " has shape ", describe_shape(shape()), ", but the most ",
                                "positions, and the most heads, are ", kMaxPositions));
  }
}

TensorRef Tensor::ref() const {
  TensorRef made = ref_of(*this, layout->axes);
  if (columns() == 1) made.column_stride = 1;
  return made;
}

void require_one_size(const Tensor& one, const Tensor& other, int Axes::* axis) {
  if (one.size(axis) == other.size(axis)) return;
  const char* what = axis == &Axes::entry  ? "first dimension"
                     : axis == &Axes::head ? "number of heads"
                     : axis == &Axes::row  ? "length"
                                           : "head size";
  throw std::invalid_argument(join(one.name, " has shape ", describe_shape(one.shape()), " and ",
                                   other.name, " has shape ", describe_shape(other.shape()),
                                   ", but they must have one ", what, ": ", one.name, " is ",
                                   one.layout->form));
}

void refuse_shape(const StridedArray& array, const std::string& complaint) {
  throw std::invalid_argument(
      join(array.name, " has shape ", describe_shape(array.shape()), ", but ", complaint));
}

}  // namespace ckt::python
