#include "arguments.hpp"

#include <algorithm>
#include <cstdlib>

namespace ckt::dispatcher::detail {
namespace {

// The offsets within each period of `period` bytes at which a tensor has bytes.
struct Residues {
  Residues(const StridedArray& array, uint64_t period)
      : first(array.bounds().begin % period), count(size_of(array.dtype)) {
    for (int d = 0; d < array.rank; ++d) {
      count += (array.sizes[d] - 1) * (std::abs(array.strides[d]) * size_of(array.dtype) % period);
    }
  }

  uint64_t first;
  uint64_t count;
};

// Slices of one array, such as q, k and v of a fused projection, interleave without overlap.
bool may_overlap(const StridedArray& one, const StridedArray& other) {
  if (one.bounds().end <= other.bounds().begin || other.bounds().end <= one.bounds().begin) {
    return false;
  }
  for (int d = 0; d < one.rank; ++d) {
    const uint64_t period = std::abs(one.strides[d]) * size_of(one.dtype);
    if (period == 0) continue;
    const Residues ours(one, period), theirs(other, period);
    const uint64_t gap = (theirs.first + period - ours.first) % period;
    if (gap >= ours.count && gap + theirs.count <= period) return false;
  }
  return true;
}

}  // namespace

StridedArray strided(const Tensor& tensor, const char* name) {
  StridedArray array{name, tensor.data(), tensor.dtype(), tensor.rank(), {}, {}};
  std::ranges::copy(tensor.shape(), array.sizes);
  std::ranges::copy(tensor.strides(), array.strides);
  return array;
}

int64_t size_from_end(const Tensor& tensor, int place) {
  return place <= tensor.rank() ? tensor.size(-place) : 1;
}

int64_t stride_from_end(const Tensor& tensor, int place) {
  return size_from_end(tensor, place) > 1 ? tensor.strides()[tensor.rank() - place] : 0;
}

void refuse_shape(const char* name, const Tensor& tensor, const std::string& needed) {
  throw std::invalid_argument(
      join(name, " has shape ", describe_shape(tensor.shape()), ", but must ", needed));
}

void require_shape(const char* name, const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() != shape) refuse_shape(name, tensor, "have shape " + describe_shape(shape));
}

void require_broadcast(const char* name, const Tensor& tensor, const Shape& shape) {
  strided(tensor, name).broadcast_to(shape);
}

void require_range(const char* name, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return;
  throw std::invalid_argument(
      join(name, " is ", value, ", but must be from ", least, " to ", most));
}

void require_valid(Activation activation, float clamp_low, float clamp_high) {
  require_range("activation", static_cast<int>(activation), 0, static_cast<int>(Activation::clamp));
  if (activation != Activation::clamp || clamp_low <= clamp_high) return;
  throw std::invalid_argument(
      join("clamp_low is ", clamp_low, ", but must be at most clamp_high, ", clamp_high));
}

void require_valid(const Schedule& schedule) {
  require_range("schedule.kind", static_cast<int>(schedule.kind), 0, 3);
  require_range("schedule.reduction", static_cast<int>(schedule.reduction), 0, 2);
  require_range("schedule.splits", schedule.splits, 1, INT32_MAX);
}

void Arguments::add(const char* name, const Tensor& tensor, Types types, Role role) {
  if (add_if_given(name, tensor, types, role)) return;
  throw std::invalid_argument(join(name, " is absent, but must be given"));
}

bool Arguments::add_if_given(const char* name, const Tensor& tensor, Types types, Role role) {
  if (!tensor) return false;
  if (std::ranges::find(types, tensor.dtype()) == types.end()) {
    std::string names;
    for (const DType* type = types.begin(); type != types.end(); ++type) {
      if (std::find(types.begin(), type, *type) != type) continue;
      names += (names.empty() ? "" : " or ") + to_string(*type);
    }
    throw TypeError(join(name, " has type ", name_of(tensor.dtype()), ", but must have ", names));
  }
  all_.push_back({name, tensor, role});
  return true;
}

void Arguments::check() const {
  const Device shared = device();
  for (const Argument& argument : all_) {
    if (!argument.tensor.has_data()) continue;
    if (argument.tensor.device() != shared) {
      throw std::invalid_argument(join(argument.name, " is on ", argument.tensor.device().name(),
                                       ", but must be with the other tensors on ", shared.name()));
    }
    if (argument.role == Role::input || argument.tensor.elements() == 0) continue;
    const StridedArray written = strided(argument.tensor);
    if (!written.has_nested_strides()) {
      refuse_shape(argument.name, argument.tensor,
                   "have strides by which no elements coincide, not " +
                       describe_shape(argument.tensor.strides()));
    }
    for (const Argument& other : all_) {
      if (&other == &argument || !other.tensor.has_data() || other.tensor.elements() == 0) continue;
      if (!may_overlap(written, strided(other.tensor))) continue;
      throw std::invalid_argument(
          join(argument.name, " overlaps ", other.name, ", but must have memory of its own"));
    }
  }
}

void Arguments::require_data() const {
  for (const Argument& argument : all_) {
    if (argument.tensor.has_data()) continue;
    throw std::invalid_argument(join(argument.name, " has no data, so it serves only selection"));
  }
}

Device Arguments::device() const {
  for (const Argument& argument : all_) {
    if (argument.tensor.has_data()) return argument.tensor.device();
  }
  return Device();
}

double Arguments::bytes() const {
  double total = 0;
  for (const Argument& argument : all_) {
    total += static_cast<double>(argument.tensor.elements()) * size_of(argument.tensor.dtype());
  }
  return total;
}

std::vector<Tensor> Arguments::results() const {
  std::vector<Tensor> found;
  for (const Argument& argument : all_) {
    if (argument.role == Role::result) found.push_back(argument.tensor);
  }
  return found;
}

}  // namespace ckt::dispatcher::detail
