#include "product.hpp"

#include <algorithm>

#include "ckt/host/errors.hpp"
#include "ckt/host/target.hpp"

namespace ckt::python {
namespace {

void require_operand_types(const Array& a, const Array& b) {
  const auto is_fnuz = [](DType type) {
    return type == DType::fp8_fnuz || type == DType::bf8_fnuz;
  };
  if (!is_byte_float(a.dtype) || !is_byte_float(b.dtype)) return require_one_type(a, b);
  if (is_fnuz(a.dtype) == is_fnuz(b.dtype)) return;
  throw TypeError(join(a.name, " has type ", name_of(a.dtype), " and ", b.name, " has type ",
                       name_of(b.dtype), ", but 8-bit floats mix only within one encoding: ",
                       "fp8 with bf8, or fp8_fnuz with bf8_fnuz"));
}

bool has_kernel_for(const Target& target, DType dtype) {
  return std::ranges::any_of(gemm_table().kernels(target), [&](const Kernel& kernel) {
    return kernel.op == "gemm" && kernel.row.text("dtype") == name_of(dtype);
  });
}

}  // namespace

const char* Product::name(const char* argument) {
  if (group_ < 0) return argument;
  return names_.emplace_front(argument + ('[' + std::to_string(group_) + ']')).c_str();
}

void Product::add_input(Array& array, MatrixRef& matrix, bool has_rows, bool has_columns) {
  inputs_[input_count_++] = &array;
  views_[view_count_++] = {&array, &matrix, has_rows, has_columns};
}

void Product::read_b(Call& call, nb::handle object, bool by_offsets) {
  weight_ = as_weight(object);
  if (weight_) {
    weight_->lend(b, name("b"), object, call.device());
    params.packing_b = weight_->packing();
  } else {
    b.is_read_as_bytes = &call.device() == &cpu_device();
    call.read(b, name("b"), object);
  }
  require_operand_types(a, b);
  shape_.read(a, b, by_offsets);
  params.m = shape_.m;
  params.n = shape_.n;
  params.k = shape_.k;
  add_input(a, params.a, shape_.has_rows, true);
  add_input(b, params.b, true, shape_.has_columns);
  if (weight_) --input_count_;
  views_[view_count_++] = {&out, &params.epilogue.out, shape_.has_rows, shape_.has_columns};
}

void Product::read_addend(Call& call, Array& array, const char* argument, nb::handle object,
                          DType result) {
  array.accepted = {DType::fp32, result};
  call.read(array, argument, object);
}

void Product::read_bias(Call& call, nb::handle object, DType result) {
  read_addend(call, bias_, name("bias"), object, result);
  const int64_t sizes[] = {shape_.by_offsets ? shape_.batch()[0] : 0, shape_.n};
  const auto wanted = std::span(sizes).last(1 + shape_.by_offsets);
  if (!std::ranges::equal(bias_.shape(), wanted)) {
    throw std::invalid_argument(join(bias_.name, " has shape ", describe_shape(bias_.shape()),
                                     ", but must have shape ", describe_shape(wanted)));
  }
  add_input(bias_, params.epilogue.bias, false, true);
}

void Product::read_d(Call& call, nb::handle object, DType result) {
  const bool is_many = is_list(object);
  const nb::tuple tensors = is_many ? nb::tuple(object) : nb::make_tuple(object);
  if (tensors.size() > kMaxDTensors) {
    throw std::invalid_argument(
        join(name("d"), " has ", tensors.size(), " tensors, but may have ", kMaxDTensors));
  }
  d_.reset(new Array[tensors.size()]);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const char* entry = name("d");
    if (is_many) entry = names_.emplace_front(entry + ('[' + std::to_string(i) + ']')).c_str();
    read_addend(call, d_[i], entry, tensors[i], result);
    d_[i].broadcast_to(shape_.result());
    add_input(d_[i], params.epilogue.d[i], shape_.has_rows, shape_.has_columns);
  }
  params.epilogue.d_count = static_cast<int32_t>(tensors.size());
}

void Product::read_epilogue(Call& call, const GemmArrays& given, const GemmSettings& settings) {
  Epilogue& epilogue = params.epilogue;
  epilogue.alpha = settings.alpha;
  epilogue.activation = settings.activation.kind;
  epilogue.clamp_low = settings.activation.low;
  epilogue.clamp_high = settings.activation.high;
  epilogue.d_op = settings.d_op;
  if (!given.scale_a.is_none() || !given.scale_b.is_none()) read_scales(call, given);
  if (!given.bias.is_none()) read_bias(call, given.bias, settings.result_type);
  if (!is_nothing(given.d)) read_d(call, given.d, settings.result_type);
  if (given.c.is_none()) return;

  read_addend(call, c, name("c"), given.c, settings.result_type);
  c.broadcast_to(shape_.result());
  add_input(c, epilogue.c, shape_.has_rows, shape_.has_columns);
  epilogue.beta = settings.beta;
  has_unread_c_ = settings.beta == 0;
  view_count_ -= has_unread_c_;
}

void Product::point_at_arrays() {
  for (const auto& [array, matrix, has_rows, has_columns] : views()) {
    matrix->data = array->data;
    matrix->dtype = array->dtype;
    if (has_rows) matrix->row_stride = array->strides[array->rank - 1 - has_columns];
    if (has_columns) matrix->column_stride = array->strides[array->rank - 1];
  }
  if (weight_) params.b.dtype = weight_->stored_type();
  if (!shape_.batch().empty()) merge_batch();
}

const Kernel* Product::kernel(const Call& call, nb::handle choice, bool block_scales) const {
  if (choice.is_none()) return nullptr;
  const Target& target = target_of(call.device());
  // 8-bit floats that the target cannot multiply are widened.
  const bool widens = is_byte_float(a.dtype) && !has_kernel_for(target, a.dtype);
  // Where other layouts would be copied to this one anyway.
  const bool wants_rcr = weight_ || (size_of(a.dtype) == 1 && target.backend == Backend::cuda);
  return call.kernel(choice, "gemm", widens ? DType::bf16 : a.dtype,
                     wants_rcr ? "rcr" : gemm_layout(params),
                     widens || a.dtype == b.dtype ? "" : name_of(b.dtype), block_scales);
}

}  // namespace ckt::python
