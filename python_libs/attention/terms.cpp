#include "terms.hpp"

#include "arguments.hpp"
#include "ckt/host/errors.hpp"
#include "small_arrays.hpp"

namespace ckt::python {
namespace {

constexpr const char* kSeedForms = "an integer, or a (seed, offset) pair or int64 array";

// Negative ones wrap round, so a number means the same here as in an int64 array.
uint64_t read_word(const char* argument, nb::handle value) {
  read_integer(argument, value);
  const nb::int_ number(value);
  int64_t with_sign = 0;
  if (nb::try_cast(number, with_sign)) return static_cast<uint64_t>(with_sign);
  uint64_t word = 0;
  if (nb::try_cast(number, word)) return word;
  throw std::invalid_argument(must_be(argument, value, "from -2**63 to 2**64 - 1"));
}

}  // namespace

void Bias::read(Inputs& inputs, nb::handle object, const AttentionParams& problem, DType operands,
                const Reach& reach) {
  if (object.is_none()) return;
  array_.accepted = operands == DType::fp8
                        ? TypeSet{DType::fp32, DType::fp16, DType::bf16, DType::boolean}
                        : TypeSet{DType::fp32, operands, DType::boolean};
  inputs.read(array_, "bias", object);
  const int64_t wanted[] = {problem.sequences, problem.heads, reach.queries, reach.keys};
  bool fits = array_.rank <= 4;
  for (int axis = 1; axis <= 4; ++axis) {
    const int64_t size = size_along(array_, axis), needed = wanted[4 - axis];
    fits &= size == 1 || size == needed || (size > needed && axis <= 2 && !reach.is_exact);
  }
  if (fits) return;
  if (reach.is_exact) {
    refuse_shape(array_, "must broadcast to (batch, heads, queries, keys), which is " +
                             describe_shape(wanted));
  }
  const auto at_least = [](int32_t longest, const char* what) {
    return longest ? join(longest, " or more") : what;
  };
  refuse_shape(array_, join("must broadcast to (", problem.sequences, ", ", problem.heads, ", ",
                            at_least(reach.queries, "queries"), ", ", at_least(reach.keys, "keys"),
                            "): the sequences, the heads and the longest lengths"));
}

BiasRef Bias::ref() const {
  if (!array_.source || array_.is_empty()) return {};
  const auto last = [&](int axis) {
    return static_cast<int32_t>(smaller<int64_t>(size_along(array_, axis), kMaxPositions) - 1);
  };
  BiasRef bias{ref_of(array_, kHeadsFirst.axes), array_.dtype == DType::boolean, last(2), last(1)};
  if (bias.is_boolean) bias.values.dtype = DType::int8;
  return bias;
}

void PerHead::read(Inputs& inputs, const char* argument, nb::handle object,
                   const AttentionParams& problem, bool may_differ_by_sequence) {
  if (object.is_none()) return;
  read_reals(inputs.call(), array_, argument, object);
  const int64_t rows = size_along(array_, 2);
  const bool is_table = array_.rank == 2 && (rows == 1 || rows == problem.sequences);
  if (size_along(array_, 1) != problem.heads ||
      !(array_.rank == 1 || (is_table && may_differ_by_sequence))) {
    refuse_shape(array_, join("must have shape (", problem.heads, ",)",
                              may_differ_by_sequence
                                  ? join(" or (", problem.sequences, ", ", problem.heads, ")")
                                  : "",
                              ", with an entry for each head of q"));
  }
  if (array_.memory != Backend::cpu || inputs.call().has_host_arrays()) return inputs.add(array_);

  inputs.add_unplaced(array_);
  const int bytes = size_of(array_.dtype);
  for (int64_t row = 0; row < rows && problem.heads > 0; ++row) {
    for (int64_t head = 0; head < problem.heads; ++head) {
      const char* value = static_cast<const char*>(array_.data) +
                          (row * stride_along(array_, 2) + head * stride_along(array_, 1)) * bytes;
      dense_.insert(dense_.end(), value, value + bytes);
    }
  }
}

HeadValues PerHead::ref(Uploads& uploads) const {
  if (!array_.source || array_.is_empty()) return {};
  if (dense_.empty()) {
    return {array_.data, stride_along(array_, 2), stride_along(array_, 1), array_.dtype};
  }
  return {uploads.add(dense_.data(), dense_.size()),
          size_along(array_, 2) > 1 ? size_along(array_, 1) : 0, 1, array_.dtype};
}

void Seed::read(Inputs& inputs, nb::handle object, Dropout& dropout) {
  if (object.is_none()) return;
  if (is_integer(object)) {
    dropout.seed = read_word("seed", object);
    return;
  }
  if (is_list(object)) {
    const nb::tuple pair(object);
    if (pair.size() != 2) throw std::invalid_argument(must_be("seed", object, kSeedForms));
    dropout.seed = read_word("seed[0]", pair[0]);
    dropout.offset = read_word("seed[1]", pair[1]);
    return;
  }
  if (!is_numpy(object) && !is_torch(object) && !nb::hasattr(object, "__dlpack__")) {
    throw TypeError(must_be("seed", object, kSeedForms));
  }
  inputs.call().read_anywhere(array_, "seed", object);
  if (array_.rank != 1 || array_.sizes[0] != 2) {
    refuse_shape(array_, "must have shape (2,): a seed and an offset");
  }
  is_on_device_ = !inputs.is_known(array_);
  if (is_on_device_) {
    inputs.call().require_same_place(array_);
    return inputs.add(array_);
  }
  inputs.add_unplaced(array_);
  dropout.seed = static_cast<const int64_t*>(array_.data)[0];
  dropout.offset = static_cast<const int64_t*>(array_.data)[array_.strides[0]];
}

void Seed::point_at(Dropout& dropout) const {
  if (!is_on_device_ || !dropout.threshold) return;
  dropout.state = static_cast<const int64_t*>(array_.data);
  dropout.state_stride = array_.strides[0];
}

}  // namespace ckt::python
