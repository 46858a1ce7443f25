#include "indices.hpp"

#include "arguments.hpp"
#include "ckt/host/errors.hpp"
#include "small_arrays.hpp"
#include "tensor.hpp"

namespace ckt::python {

void Indices::read(Inputs& inputs, const char* argument, nb::handle object) {
  if (object.is_none()) return;
  read_integers(inputs.call(), array_, argument, object);
  is_known_ = inputs.is_known(array_);
  if (!is_known_) return inputs.add(array_);
  inputs.add_unplaced(array_);
  // The caller refuses it.
  if (array_.rank > 2) return;

  const int64_t rows = size_along(array_, 2), columns = size_along(array_, 1);
  const int64_t row_step = stride_along(array_, 2), column_step = stride_along(array_, 1);
  values_.reserve(rows * columns);
  for (int64_t row = 0; row < rows && columns > 0; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t offset = row * row_step + column * column_step;
      values_.push_back(array_.dtype == DType::int64 ? static_cast<int64_t*>(array_.data)[offset]
                                                     : static_cast<int32_t*>(array_.data)[offset]);
    }
  }
}

void Indices::require_one_each(int64_t sequences) const {
  if (array_.rank == 1 && array_.sizes[0] == sequences) return;
  refuse_shape(array_, join("must have shape (", sequences, ",), with an entry for each sequence"));
}

IndexRef Indices::ref(Uploads& uploads) {
  if (!is_given() || array_.is_empty()) return {};
  if (!is_known_) return {array_.data, stride_along(array_, 1), array_.dtype == DType::int64};
  const int64_t stride = array_.rank > 0;
  // They travel in kernels' arguments, so half the bytes are half the launches.
  narrowed_.assign(values_.begin(), values_.end());
  if (std::equal(values_.begin(), values_.end(), narrowed_.begin())) {
    return {uploads.add(narrowed_.data(), narrowed_.size() * sizeof(int32_t)), stride, false};
  }
  return {uploads.add(values_.data(), values_.size() * sizeof(int64_t)), stride, true};
}

int64_t Indices::row_stride() const {
  return is_known_ ? size_along(array_, 1) : stride_along(array_, 2);
}

void Boundaries::read(Inputs& inputs, const char* argument, nb::handle object, const char* tensor,
                      int32_t rows) {
  Indices::read(inputs, argument, object);
  if (array().rank != 1 || array().is_empty()) {
    refuse_shape(array(), "must be a vector with one more entry than there are sequences");
  }
  if (!is_known()) return;
  const Indices& starts = *this;
  if (starts[0] != 0) {
    throw std::invalid_argument(join(argument, "[0] is ", starts[0], ", but must be 0"));
  }
  for (int64_t i = 1; i <= sequences(); ++i) {
    if (starts[i] >= starts[i - 1] && starts[i] <= rows) continue;
    throw std::invalid_argument(join(argument, "[", i, "] is ", starts[i], ", but must be ",
                                     starts[i] > rows
                                         ? join("at most ", tensor, "'s ", rows, " tokens")
                                         : join("at least the ", starts[i - 1], " before it")));
  }
}

int32_t Boundaries::longest() const {
  int32_t most = 0;
  for (int64_t sequence = 0; sequence < sequences(); ++sequence) {
    most = larger(most, length(sequence));
  }
  return most;
}

void require_one_count(const Boundaries& one, const Boundaries& other) {
  if (one.sequences() == other.sequences()) return;
  refuse_shape(one.array(), join("must have that of ", other.array().name, ", ",
                                 describe_shape(other.array().shape())));
}

}  // namespace ckt::python
