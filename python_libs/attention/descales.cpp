#include "descales.hpp"

#include <cmath>

#include "arguments.hpp"
#include "ckt/host/errors.hpp"
#include "small_arrays.hpp"

namespace ckt::python {
namespace {

constexpr const char* kNames[] = {"descale[0]", "descale[1]", "descale[2]"};
constexpr int kBlockShift = 7;
constexpr int32_t kBlock = 1 << kBlockShift;

}  // namespace

void Descales::Factor::set_value(const char* argument, float number) {
  if (!std::isfinite(number) || number < 0) {
    throw std::invalid_argument(
        join(argument, " is ", number, ", but must be finite and not negative"));
  }
  descale.value = number;
}

void Descales::Factor::read(Inputs& inputs, const char* argument, nb::handle object,
                            const Tensor& tensor) {
  if (is_number(object)) return set_value(argument, read_scalar(argument, object));
  inputs.call().read_anywhere(array, argument, object);
  bool is_single = true;
  for (int64_t size : array.shape()) is_single &= size == 1;
  if (is_single && inputs.is_known(array)) {
    inputs.add_unplaced(array);
    return set_value(argument, *static_cast<const float*>(array.data));
  }
  inputs.call().require_same_place(array);
  inputs.add(array);

  const Axes& whole = tensor.layout->axes;
  axes = {larger(whole.entry - 1, 0), whole.head - 1, whole.row - 1, 0};
  const int32_t blocks = ceil_div(tensor.rows(), kBlock);
  bool fits = is_single || array.rank < tensor.rank;
  for (int axis = 1; axis < tensor.rank; ++axis) {
    const int64_t size = size_along(array, axis);
    if (size == 1 || size == size_along(tensor, axis + 1)) continue;
    fits &= axis == axes->row && size == blocks;
    descale.row_shift = kBlockShift;
  }
  if (fits) return;
  refuse_shape(array,
               join("must broadcast to ", describe_shape(tensor.shape().first(tensor.rank - 1)),
                    ", which is ", tensor.name, "'s shape without its last dimension, or ",
                    "to that with a length of ", blocks, " for blocks of ", kBlock));
}

void Descales::read_one_array(Inputs& inputs, nb::handle object) {
  if (is_number(object)) {
    throw TypeError(must_be("descale", object, "three factors, for q, k and v"));
  }
  Array& array = factors_[0].array;
  read_reals(inputs.call(), array, "descale", object);
  if (array.rank != 1 || array.sizes[0] != 3) {
    refuse_shape(array, "must be three factors, for q, k and v");
  }
  share_an_array_ = !inputs.is_known(array);
  if (share_an_array_) return inputs.add(array);
  inputs.add_unplaced(array);
  for (int i = 0; i < 3; ++i) {
    factors_[i].set_value(kNames[i], static_cast<const float*>(array.data)[i * array.strides[0]]);
  }
}

void Descales::read(Inputs& inputs, nb::handle object, const Tensor& q, const Tensor& k,
                    const Tensor& v) {
  if (object.is_none()) return;
  if (q.dtype != DType::fp8) {
    throw std::invalid_argument(
        join("descale is given, but is only for fp8, and q has type ", name_of(q.dtype)));
  }
  if (!is_list(object)) return read_one_array(inputs, object);
  const nb::tuple given(object);
  if (given.size() != 3) {
    throw std::invalid_argument(
        join("descale has ", given.size(), " entries, but must have three, for q, k and v"));
  }
  const Tensor* const tensors[] = {&q, &k, &v};
  for (int i = 0; i < 3; ++i) factors_[i].read(inputs, kNames[i], given[i], *tensors[i]);
}

void Descales::point_at(AttentionParams& problem) const {
  Descale* const descales[] = {&problem.descale_q, &problem.descale_k, &problem.descale_v};
  for (int i = 0; i < 3; ++i) {
    const Factor& factor = factors_[i];
    *descales[i] = factor.descale;
    if (share_an_array_) {
      const Array& all = factors_[0].array;
      descales[i]->factors.data = static_cast<float*>(all.data) + i * all.strides[0];
    } else if (factor.axes && !factor.array.is_empty()) {
      descales[i]->factors = ref_of(factor.array, *factor.axes);
    }
  }
}

}  // namespace ckt::python
