// Operations, and which families this build has.
#include "access.hpp"
#include "call.hpp"
#include "ckt/host/attention.hpp"
#include "ckt/host/conv.hpp"
#include "ckt/host/gemm.hpp"

namespace ckt::dispatcher {
namespace detail {
namespace {

[[noreturn, maybe_unused]] void refuse_family(const char* family) {
  throw UnsupportedError(join("the library was built without ", family, ": add it to CK_TILE_OPS"));
}

}  // namespace

#ifndef CKT_HAS_gemm
std::shared_ptr<const Call> make_call(const Gemm&) { refuse_family("gemm"); }
#endif
#ifndef CKT_HAS_conv
std::shared_ptr<const Call> make_call(const Conv&) { refuse_family("conv"); }
#endif
#ifndef CKT_HAS_attention
std::shared_ptr<const Call> make_call(const Attention&) { refuse_family("attention"); }
std::shared_ptr<const Call> make_call(const AttentionBackward&) { refuse_family("attention"); }
std::shared_ptr<const Call> make_call(const AttentionKvCache&) { refuse_family("attention"); }
#endif

std::vector<KernelTable*> family_tables() {
  return {
#ifdef CKT_HAS_gemm
      &gemm_table(),
#endif
#ifdef CKT_HAS_conv
      &conv_table(),
#endif
#ifdef CKT_HAS_attention
      &attention_table(),
#endif
  };
}

}  // namespace detail

Operation::Operation(const Gemm& gemm) : call_(detail::make_call(gemm)) {}
Operation::Operation(const Conv& conv) : call_(detail::make_call(conv)) {}
Operation::Operation(const Attention& attention) : call_(detail::make_call(attention)) {}
Operation::Operation(const AttentionBackward& backward) : call_(detail::make_call(backward)) {}
Operation::Operation(const AttentionKvCache& cached) : call_(detail::make_call(cached)) {}

Problem Operation::problem() const { return call_->problem(); }
Device Operation::device() const { return call_->arguments.device(); }

std::string to_string(const Schedule& schedule) {
  detail::require_valid(schedule);
  return name_of(schedule);
}

Gemm gemm_problem(int64_t m, int64_t n, int64_t k, DType dtype, std::string_view layout) {
  if (layout.size() != 3 || layout.find_first_not_of("rc") != layout.npos) {
    throw std::invalid_argument(
        join("layout is '", layout, "', but must have r or c for each of a, b and out"));
  }
  const auto matrix = [](char order, DType type, int64_t rows, int64_t columns) {
    return order == 'r' ? Tensor::without_data(type, {rows, columns})
                        : Tensor::without_data(type, {columns, rows}).transposed();
  };
  const DType result = dtype == DType::int8   ? DType::int32
                       : is_byte_float(dtype) ? DType::fp16
                                              : dtype;
  return {matrix(layout[0], dtype, m, k), matrix(layout[1], dtype, k, n),
          matrix(layout[2], result, m, n)};
}

}  // namespace ckt::dispatcher
