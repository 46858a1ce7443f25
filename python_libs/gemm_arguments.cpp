#include "gemm_arguments.hpp"

#include "ckt/host/errors.hpp"
#include "selection.hpp"

namespace ckt::python {
namespace {

DOp read_d_op(nb::handle value) {
  const bool is_name = PyUnicode_Check(value.ptr());
  if (is_name && text_of(value) == "add") return DOp::add;
  if (is_name && text_of(value) == "multiply") return DOp::multiply;
  const std::string message =
      join("d_op is ", nb::repr(value).c_str(), ", but must be 'add' or 'multiply'");
  if (is_name) throw std::invalid_argument(message);
  throw TypeError(message);
}

DType read_result_type(nb::handle out_dtype, DType operands, bool is_scaled) {
  const bool is_integer = operands == DType::int8 && !is_scaled;
  if (out_dtype.is_none()) {
    return is_integer ? DType::int32 : size_of(operands) == 1 ? DType::fp16 : operands;
  }
  return read_dtype("out_dtype", out_dtype, is_integer ? kResultTypes : kWideFloats,
                    is_integer ? "" : "; int32 is for int8 operands without scales");
}

}  // namespace

GemmSettings::GemmSettings(const GemmArguments& given, DType operand_type, bool is_scaled)
    : alpha(read_scalar("alpha", given.alpha)),
      beta(given.beta.is_none() ? float(!given.c.is_none()) : read_scalar("beta", given.beta)),
      activation(read_activation(given.activation)),
      d_op(read_d_op(given.d_op)),
      result_type(read_result_type(given.out_dtype, operand_type, is_scaled)),
      options{.allow_tf32 = read_flag("allow_tf32", given.allow_tf32),
              .schedule = read_schedule(given.schedule)},
      kernel(given.kernel) {
  options.policy = take_policy(kernel);
  if (given.c.is_none() && beta != 0) {
    throw std::invalid_argument(join("beta is ", beta, ", but there is no c for it to scale"));
  }
  const Activation kind = activation.kind;
  if (result_type == DType::int32 && kind != Activation::none && kind != Activation::relu &&
      kind != Activation::clamp) {
    throw std::invalid_argument(join("activation is ", nb::repr(given.activation).c_str(),
                                     ", but an int32 result takes only 'relu' or a Clamp: give "
                                     "out_dtype as fp32, fp16 or bf16"));
  }
}

std::vector<Operation::Keyword> gemm_keywords() {
  return {{"bias"},
          {"c"},
          {"alpha", nb::float_(1.0)},
          {"beta"},
          {"d", nb::tuple()},
          {"d_op", nb::str("add")},
          {"activation"},
          {"scale_a"},
          {"scale_b"},
          {"out_dtype"},
          {"schedule"}};
}

}  // namespace ckt::python
