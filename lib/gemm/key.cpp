#include "key.hpp"

#include <algorithm>

#include "ckt/host/key_text.hpp"
#include "ckt/host/strided_array.hpp"

namespace ckt::gemm_detail {
namespace {

// Null for none, and for one factor for the whole operand, which costs what alpha does.
const char* kind_of_scale(const MatrixRef& by_block, const MatrixRef& by_line, bool varies,
                          const char* line) {
  return by_block.data ? "block" : by_line.data && varies ? line : nullptr;
}

}  // namespace

std::string key_of(const Request& request) {
  const GemmParams& p = request.problems.front();
  const Epilogue& epilogue = p.epilogue;
  int64_t m = 0, n = 0, k = 0;
  // A group of one row or none has no layout, so the tallest speaks for a list.
  const GemmParams* tallest = &p;
  for (const GemmParams& group : request.problems) {
    m += group.m;
    n = larger(n, group.n);
    k = larger(k, group.k);
    if (group.m > tallest->m) tallest = &group;
  }
  const bool is_preshuffled = p.packing_b != Packing::none;
  const char layout[] = {lines_of_a(*tallest, 'r').has_other_order() ? 'c' : 'r',
                         !is_preshuffled && lines_of_b(*tallest, 'c').has_other_order() ? 'r' : 'c',
                         has_column_major_result(*tallest) ? 'c' : 'r', 0};
  const char* scale_a = kind_of_scale(p.block_scale_a, epilogue.row_scale,
                                      m > 1 && tallest->epilogue.row_scale.row_stride, "row");
  const char* scale_b = kind_of_scale(p.block_scale_b, epilogue.column_scale,
                                      n > 1 && epilogue.column_scale.column_stride, "column");
  const DType dtype = p.a.dtype;
  const DType usual_result = dtype == DType::int8 && !scale_a && !scale_b ? DType::int32
                             : size_of(dtype) == 1                        ? DType::fp16
                                                                          : dtype;

  KeyText key;
  key.add("gemm ", m, "x", n, "x", k, " ", name_of(dtype), " ", layout);
  // A preshuffled b may have been widened, and then its own type is no longer known.
  if (p.b.dtype != dtype && is_byte_float(p.b.dtype)) key.add(" dtype_b=", name_of(p.b.dtype));
  if (epilogue.out.dtype != usual_result) key.add(" out_dtype=", name_of(epilogue.out.dtype));
  if (request.allow_tf32 && dtype == DType::fp32) key.add(" allow_tf32=1");
  if (request.is_grouped()) {
    key.add(" groups=", request.is_list ? std::ssize(request.problems) : p.batch[0]);
  } else if (p.matrices() != 1) {
    key.add(" batch=", p.matrices());
  }
  if (epilogue.bias.data) key.add(" bias=1");
  if (epilogue.c.data) key.add(" c=1");
  if (epilogue.d_count) key.add(" d=", epilogue.d_count);
  if (epilogue.d_count && epilogue.d_op == DOp::multiply) key.add(" d_op=multiply");
  if (epilogue.activation != Activation::none) {
    key.add(" activation=", name_of(epilogue.activation));
  }
  if (scale_a) key.add(" scale_a=", scale_a);
  if (scale_b) key.add(" scale_b=", scale_b);
  if (is_preshuffled) key.add(" preshuffled=1");
  if (request.schedule.kind != Schedule::Kind::automatic) {
    key.add(" schedule=", name_of(request.schedule));
  }
  return key.take();
}

bool has_exact_key(const Request& request) {
  const GemmParams& first = request.problems.front();
  return std::ranges::all_of(request.problems, [&](const GemmParams& group) {
    return group.n == first.n && group.k == first.k;
  });
}

}  // namespace ckt::gemm_detail
