#include "ckt/host/strided_array.hpp"

#include <algorithm>
#include <cstdlib>

#include "ckt/host/errors.hpp"

namespace ckt {

namespace {

constexpr const char* kDTypeNames[] = {"fp32",     "fp16",     "bf16", "fp8",  "bf8",
                                       "fp8_fnuz", "bf8_fnuz", "int8", "int32"};

}  // namespace

const char* name_of(DType dtype) {
  if (dtype == DType::int64) return "int64";
  return dtype == DType::boolean ? "bool" : kDTypeNames[static_cast<int>(dtype)];
}

DType dtype_named(std::string_view name) {
  const auto found = std::ranges::find(kDTypeNames, name);
  if (found != std::end(kDTypeNames)) return static_cast<DType>(found - kDTypeNames);
  std::string known;
  for (const char* each : kDTypeNames) known += join(known.empty() ? "" : ", ", each);
  throw TypeError(join("the type is ", name, ", but must be one of ", known));
}

std::string describe_shape(std::span<const int64_t> sizes) {
  std::string text = "(";
  for (size_t d = 0; d < sizes.size(); ++d) text += join(d ? ", " : "", sizes[d]);
  return text + (sizes.size() == 1 ? ",)" : ")");
}

bool StridedArray::is_empty() const { return std::ranges::count(shape(), 0) > 0; }

void StridedArray::set_row_major(std::span<const int64_t> shape) {
  rank = static_cast<int>(shape.size());
  uint64_t stride = 1;
  for (int d = rank - 1; d >= 0; --d) {
    sizes[d] = shape[d];
    strides[d] = static_cast<int64_t>(stride);
    stride *= shape[d];
  }
}

StridedArray::Bounds StridedArray::bounds() const {
  const auto origin = reinterpret_cast<uintptr_t>(data);
  Bounds bounds{origin, origin + size_of(dtype)};
  for (int d = 0; d < rank; ++d) {
    const int64_t reach = (sizes[d] - 1) * strides[d] * size_of(dtype);
    (reach < 0 ? bounds.begin : bounds.end) += reach;
  }
  return bounds;
}

bool StridedArray::has_nested_strides() const {
  for (int d = 0; d < rank; ++d) {
    if (sizes[d] <= 1) continue;
    int64_t narrower_reach = 0;
    for (int other = 0; other < rank; ++other) {
      if (other != d && std::abs(strides[other]) <= std::abs(strides[d])) {
        narrower_reach += (sizes[other] - 1) * std::abs(strides[other]);
      }
    }
    if (std::abs(strides[d]) <= narrower_reach) return false;
  }
  return true;
}

void StridedArray::broadcast_to(std::span<const int64_t> wanted) {
  const int added = static_cast<int>(wanted.size()) - rank;
  bool fits = added >= 0;
  for (int d = 0; fits && d < rank; ++d) fits = sizes[d] == 1 || sizes[d] == wanted[d + added];
  if (!fits) {
    throw std::invalid_argument(join(name, " has shape ", describe_shape(shape()),
                                     ", which does not broadcast to ", describe_shape(wanted)));
  }
  rank += added;
  for (int d = rank - 1; d >= 0; --d) {
    strides[d] = d >= added && sizes[d - added] != 1 ? strides[d - added] : 0;
    sizes[d] = wanted[d];
  }
}

}  // namespace ckt
