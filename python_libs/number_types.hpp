// The number types that an argument may have, and each library's names for them.
#pragma once

#include <initializer_list>
#include <string>

#include "ckt/host/strided_array.hpp"
#include "dlpack.hpp"

namespace ckt::python {

struct TypeNames {
  DType dtype;
  const char* library;  // In NumPy, ml_dtypes and PyTorch alike.
  dlpack::TypeCode code;
};

// In DType's order.
inline constexpr TypeNames kTypeNames[] = {
    {DType::fp32, "float32", dlpack::TypeCode::floating},
    {DType::fp16, "float16", dlpack::TypeCode::floating},
    {DType::bf16, "bfloat16", dlpack::TypeCode::bfloat},
    {DType::fp8, "float8_e4m3fn", dlpack::TypeCode::float8_e4m3fn},
    {DType::bf8, "float8_e5m2", dlpack::TypeCode::float8_e5m2},
    {DType::fp8_fnuz, "float8_e4m3fnuz", dlpack::TypeCode::float8_e4m3fnuz},
    {DType::bf8_fnuz, "float8_e5m2fnuz", dlpack::TypeCode::float8_e5m2fnuz},
    {DType::int8, "int8", dlpack::TypeCode::integer},
    {DType::int32, "int32", dlpack::TypeCode::integer},
    {DType::int64, "int64", dlpack::TypeCode::integer},
    {DType::boolean, "bool", dlpack::TypeCode::boolean},
};

inline const TypeNames& names_of(DType dtype) { return kTypeNames[static_cast<int>(dtype)]; }

class TypeSet {
 public:
  constexpr TypeSet(std::initializer_list<DType> types) {
    for (DType dtype : types) bits_ |= 1u << static_cast<int>(dtype);
  }

  constexpr bool has(DType dtype) const { return bits_ >> static_cast<int>(dtype) & 1; }

  // "fp32, fp16 or bf16".
  std::string describe() const {
    std::string text;
    for (const TypeNames& type : kTypeNames) {
      if (!has(type.dtype)) continue;
      const bool is_last = bits_ >> static_cast<int>(type.dtype) == 1;
      if (!text.empty()) text += is_last ? " or " : ", ";
      text += name_of(type.dtype);
    }
    return text;
  }

 private:
  uint32_t bits_ = 0;
};

inline constexpr TypeSet kWideFloats = {DType::fp32, DType::fp16, DType::bf16};

}  // namespace ckt::python
