#include "call.hpp"

namespace ckt::dispatcher::detail {
namespace {

bool is_same_view(const Tensor& one, const Tensor& other) {
  return one.has_data() && other.has_data() && one.device() == other.device() &&
         one.data() == other.data() && one.dtype() == other.dtype() &&
         one.shape() == other.shape() && one.strides() == other.strides();
}

// What an operand of this type may be multiplied by, besides its own.
DType partner_of(DType dtype) {
  return dtype == DType::fp8        ? DType::bf8
         : dtype == DType::bf8      ? DType::fp8
         : dtype == DType::fp8_fnuz ? DType::bf8_fnuz
         : dtype == DType::bf8_fnuz ? DType::fp8_fnuz
                                    : dtype;
}

}  // namespace

GemmCall::GemmCall(const Gemm& gemm)
    : given_(gemm), options_{.allow_tf32 = gemm.allow_tf32, .schedule = gemm.schedule} {
  require_valid(gemm.schedule);
  read_operands();
  read_scale("scale_a", gemm.scale_a, true);
  read_scale("scale_b", gemm.scale_b, false);
  read_epilogue();
  arguments.check();
}

Shape GemmCall::with_batch(int64_t rows, int64_t columns) const {
  Shape shape = given_.out.shape();
  shape.end()[-2] = rows;
  shape.back() = columns;
  return shape;
}

MatrixRef GemmCall::matrix_of(const Tensor& tensor) const {
  MatrixRef matrix{tensor.data(), stride_from_end(tensor, 2), stride_from_end(tensor, 1),
                   tensor.dtype()};
  const int rank = given_.out.rank();
  for (int d = 0; d < rank - 2; ++d) matrix.batch_strides[d] = stride_from_end(tensor, rank - d);
  return matrix;
}

void GemmCall::read_operands() {
  using enum DType;
  const Tensor &a = given_.a, &b = given_.b, &out = given_.out;
  arguments.add("a", a, {fp32, fp16, bf16, fp8, bf8, fp8_fnuz, bf8_fnuz, int8});
  arguments.add("b", b, {a.dtype(), partner_of(a.dtype())});
  const bool is_integer = a.dtype() == int8 && !given_.scale_a && !given_.scale_b;
  const bool reads_out = is_same_view(given_.c, out) && given_.beta != 0;
  arguments.add("out", out, {fp32, fp16, bf16, is_integer ? int32 : fp32},
                reads_out ? Arguments::Role::updated : Arguments::Role::result);
  for (const auto& [name, tensor] : {std::pair{"a", &a}, {"b", &b}, {"out", &out}}) {
    if (tensor->rank() >= 2 && tensor->rank() <= 2 + kBatchRank) continue;
    refuse_shape(name, *tensor, "be a matrix, after at most two batch dimensions");
  }
  params_.m = a.size(-2);
  params_.k = a.size(-1);
  params_.n = b.size(-1);
  if (b.size(-2) != params_.k) {
    refuse_shape("b", b, join("have a row for each of a's ", params_.k, " columns"));
  }
  require_shape("out", out, with_batch(params_.m, params_.n));
  require_broadcast("a", a, with_batch(params_.m, params_.k));
  require_broadcast("b", b, with_batch(params_.k, params_.n));
  for (int d = 0; d < out.rank() - 2; ++d) params_.batch[d] = out.size(d);

  // Even a single row's stride tells the layout.
  const auto as_laid_out = [&](const Tensor& tensor) {
    MatrixRef matrix = matrix_of(tensor);
    matrix.row_stride = tensor.strides().end()[-2];
    matrix.column_stride = tensor.strides().back();
    return matrix;
  };
  params_.a = as_laid_out(a);
  params_.b = as_laid_out(b);
  params_.epilogue.out = as_laid_out(out);
}

void GemmCall::read_scale(const char* name, const Tensor& scale, bool is_of_a) {
  if (!arguments.add_if_given(name, scale, {DType::fp32})) return;
  const int64_t depth = ceil_div(params_.k, kScaleBlock);
  const Shape lines = is_of_a ? Shape{params_.m, 1} : Shape{1, params_.n};
  const Shape blocks =
      is_of_a ? Shape{params_.m, depth} : Shape{depth, ceil_div(params_.n, kScaleBlock)};
  const Shape own = {size_from_end(scale, 2), size_from_end(scale, 1)};
  const bool is_by_line = own == Shape{1, 1} || own == lines;
  if ((!is_by_line && own != blocks) || (scale.rank() < 2 && scale.elements() != 1)) {
    refuse_shape(name, scale,
                 join("have one element, or end in ", describe_shape(lines), " or, for blocks, ",
                      describe_shape(blocks)));
  }
  require_broadcast(name, scale, with_batch(own[0], own[1]));
  MatrixRef& by_line = is_of_a ? params_.epilogue.row_scale : params_.epilogue.column_scale;
  MatrixRef& by_block = is_of_a ? params_.block_scale_a : params_.block_scale_b;
  if (scale.elements() > 0) (is_by_line ? by_line : by_block) = matrix_of(scale);
}

void GemmCall::read_epilogue() {
  const Tensor& out = given_.out;
  const Types addends = {DType::fp32, out.dtype()};
  Epilogue& epilogue = params_.epilogue;
  if (arguments.add_if_given("bias", given_.bias, addends)) {
    require_shape("bias", given_.bias, {params_.n});
    epilogue.bias = matrix_of(given_.bias);
  }
  if (is_same_view(given_.c, out) || arguments.add_if_given("c", given_.c, addends)) {
    require_broadcast("c", given_.c, out.shape());
    epilogue.beta = given_.beta;
    if (given_.beta != 0) {
      epilogue.c = is_same_view(given_.c, out) ? epilogue.out : matrix_of(given_.c);
    }
  }
  require_range("the number of d tensors", std::ssize(given_.d), 0, kMaxDTensors);
  for (const Tensor& d : given_.d) {
    static constexpr const char* kNames[kMaxDTensors] = {"d[0]", "d[1]", "d[2]", "d[3]",
                                                         "d[4]", "d[5]", "d[6]", "d[7]"};
    arguments.add(kNames[epilogue.d_count], d, addends);
    require_broadcast(kNames[epilogue.d_count], d, out.shape());
    epilogue.d[epilogue.d_count++] = matrix_of(d);
  }

  const Activation activation = given_.activation;
  require_range("d_op", static_cast<int>(given_.d_op), 0, 1);
  require_valid(activation, given_.clamp_low, given_.clamp_high);
  if (out.dtype() == DType::int32 && activation != Activation::none &&
      activation != Activation::relu && activation != Activation::clamp) {
    throw std::invalid_argument(join("activation is ", name_of(activation),
                                     ", but an int32 result takes only relu or clamp"));
  }
  epilogue.alpha = given_.alpha;
  epilogue.d_op = given_.d_op;
  epilogue.activation = activation;
  epilogue.clamp_low = given_.clamp_low;
  epilogue.clamp_high = given_.clamp_high;
}

Problem GemmCall::problem() const {
  const GemmParams& p = params_;
  return {"gemm",
          gemm_key(p, options_),
          p.a.dtype,
          p.m,
          p.n,
          p.k,
          p.matrices(),
          2.0 * p.m * p.n * p.k * p.matrices(),
          arguments.bytes()};
}

std::shared_ptr<const Call> make_call(const Gemm& gemm) { return std::make_shared<GemmCall>(gemm); }

}  // namespace ckt::dispatcher::detail
