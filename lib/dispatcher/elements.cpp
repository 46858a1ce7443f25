#include "elements.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace ckt::dispatcher::detail {
namespace {

template <class T>
T read_as(const void* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

template <class T>
void write_as(void* element, T value) {
  std::memcpy(element, &value, sizeof value);
}

template <class T>
T saturated(double value, double limit) {
  return std::isnan(value) ? 0 : static_cast<T>(std::clamp(std::rint(value), -limit - 1, limit));
}

// Magnitudes grow with their codes, so the nearest is found by bisection.
uint8_t nearest_byte_float(DType dtype, double value) {
  const bool is_fnuz = dtype == DType::fp8_fnuz || dtype == DType::bf8_fnuz;
  if (std::isnan(value)) return is_fnuz ? 0x80 : 0x7f;
  const double size = std::abs(value);
  uint32_t low = 0, high = is_fnuz ? 0x7f : dtype == DType::fp8 ? 0x7e : 0x7b;
  while (high - low > 1) {
    const uint32_t middle = (low + high) / 2;
    (widen_byte(middle, dtype) <= size ? low : high) = middle;
  }
  const double halfway = (widen_byte(low, dtype) + widen_byte(high, dtype)) / 2;
  const uint32_t code = size < halfway || (size == halfway && low % 2 == 0) ? low : high;
  return static_cast<uint8_t>(code | (std::signbit(value) && (code || !is_fnuz) ? 0x80 : 0));
}

}  // namespace

double load_element(DType dtype, const void* element) {
  switch (dtype) {
    case DType::fp32:
      return read_as<float>(element);
    case DType::fp16:
      return widen(read_as<Half>(element));
    case DType::bf16:
      return widen(read_as<BFloat16>(element));
    case DType::int8:
      return read_as<int8_t>(element);
    case DType::int32:
      return read_as<int32_t>(element);
    case DType::int64:
      return static_cast<double>(read_as<int64_t>(element));
    case DType::boolean:
      return read_as<uint8_t>(element) != 0;
    default:
      return widen_byte(read_as<uint8_t>(element), dtype);
  }
}

void store_element(DType dtype, double value, void* element) {
  switch (dtype) {
    case DType::fp32:
      return write_as(element, static_cast<float>(value));
    case DType::fp16:
      return write_as(element, round_to_half(static_cast<float>(value)));
    case DType::bf16:
      return write_as(element, round_to_bfloat16(static_cast<float>(value)));
    case DType::int8:
      return write_as(element, saturated<int8_t>(value, INT8_MAX));
    case DType::int32:
      return write_as(element, saturated<int32_t>(value, INT32_MAX));
    case DType::int64:
      return write_as(element, saturated<int64_t>(value, 0x1p63 - 1024));
    case DType::boolean:
      return write_as<uint8_t>(element, value != 0);
    default:
      return write_as(element, nearest_byte_float(dtype, value));
  }
}

double rounded_to(DType dtype, double value) {
  uint64_t element = 0;
  store_element(dtype, value, &element);
  return load_element(dtype, &element);
}

Values::Values(const Tensor& tensor) : is_present_(tensor) {
  if (tensor) all = tensor.values();
  int64_t stride = 1;
  for (int d = 3; d >= 0; --d) {
    sizes_[d] = 4 - d <= tensor.rank() ? tensor.size(d - 4) : 1;
    strides_[d] = sizes_[d] == 1 ? 0 : stride;
    stride *= sizes_[d];
  }
}

}  // namespace ckt::dispatcher::detail
