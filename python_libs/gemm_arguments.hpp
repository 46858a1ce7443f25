// The arguments that gemm and grouped_gemm share.
#pragma once

#include "arguments.hpp"
#include "ckt/host/gemm.hpp"
#include "operation.hpp"

namespace ckt::python {

inline constexpr TypeSet kOperandTypes = {DType::fp32,     DType::fp16, DType::bf16,
                                          DType::fp8,      DType::bf8,  DType::fp8_fnuz,
                                          DType::bf8_fnuz, DType::int8};
inline constexpr TypeSet kResultTypes = {DType::fp32, DType::fp16, DType::bf16, DType::int32};

// In a list of products, each has its own of these.
struct GemmArrays {
  nb::handle a, b, bias, c, d, scale_a, scale_b, out;
};

struct GemmOperands {
  nb::handle a, b;
};

// In the order in which `Operation` passes them: those of gemm_keywords(), and then its own.
struct GemmKeywords {
  nb::handle bias, c, alpha, beta, d, d_op, activation, scale_a, scale_b, out_dtype, schedule;
  nb::handle out, device, stream, kernel, allow_tf32;
};

struct GemmArguments : GemmOperands, GemmKeywords {
  GemmArrays arrays() const { return {a, b, bias, c, d, scale_a, scale_b, out}; }
};

// What all products of a call have in common.
struct GemmSettings {
  // `is_scaled`: some product has a scale.
  GemmSettings(const GemmArguments& given, DType operand_type, bool is_scaled);

  float alpha;
  float beta;
  ChosenActivation activation;
  DOp d_op;
  DType result_type;
  GemmOptions options;
  nb::handle kernel;  // As the caller gave it.
};

// The keywords that `Operation` does not add by itself, in the order that they are passed.
std::vector<Operation::Keyword> gemm_keywords();

void define_grouped_gemm(nb::module_& module);

}  // namespace ckt::python
