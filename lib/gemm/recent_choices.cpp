#include "recent_choices.hpp"

#include "ckt/host/recent_choices.hpp"

namespace ckt::gemm_detail {
namespace {

// All that Candidate::fit and the cost models read.
using Signature = std::array<uint64_t, 22>;

Signature signature_of(uint64_t owner, const Request& request) {
  const GemmParams& p = request.problems.front();
  Signature signature;
  auto word = signature.begin();
  const auto put = [&](auto... values) { ((*word++ = static_cast<uint64_t>(values)), ...); };
  const auto put_bytes = [&](auto... values) {
    uint64_t packed = 0;
    ((packed = packed << 8 | static_cast<uint8_t>(values)), ...);
    put(packed);
  };
  const auto skew = [](const MatrixRef& operand) {
    return reinterpret_cast<uintptr_t>(operand.data) % kVectorBytes;
  };
  const MatrixRef& out = p.epilogue.out;
  const Schedule& schedule = request.schedule;
  put(owner, p.m, p.n, p.k, p.batch[0], p.batch[1], schedule.splits);
  for (const MatrixRef* matrix : {&p.a, &p.b, &out}) {
    put(matrix->row_stride, matrix->column_stride, matrix->batch_strides[0],
        matrix->batch_strides[1]);
  }
  put_bytes(p.a.dtype, p.b.dtype, out.dtype, skew(p.a), skew(p.b), p.packing_b);
  put_bytes(p.offsets != nullptr, p.has_block_scales(), only_scales(p.epilogue));
  put_bytes(request.allow_tf32, schedule.kind, schedule.persistent, schedule.reduction);
  return signature;
}

}  // namespace

std::optional<Decision>& remembered_choice(uint64_t owner, const Request& request) {
  return recent_choice(signature_of(owner, request));
}

}  // namespace ckt::gemm_detail
