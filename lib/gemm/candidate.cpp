#include "candidate.hpp"

#include <cstdlib>

#include "ckt/cpu/support.hpp"
#include "ckt/host/errors.hpp"
#include "ckt/host/strided_array.hpp"
#include "cpu_planner.hpp"

namespace ckt::gemm_detail {
namespace {

constexpr int64_t kIndexLimit = int64_t{1} << 31;
// Leaves room for a cluster's tile past the edge.
constexpr int64_t kTmaSizeLimit = kIndexLimit - 1024;
constexpr int64_t kTmaPitchLimit = int64_t{1} << 40;
// Another kernel reads the operand in place, so speed alone does not justify more workspace.
constexpr double kMostTransposedBytes = 0x1p30;

struct OperandNeeds {
  Style style;
  DType dtype;
  int lines_per_tile;  // How many of the lines one block reads at a time.
  bool shuffled;
  // Plain problems have a kernel for every layout, and one that takes any strides in place. The
  // others have not, so any copy is better than none.
  bool takes_any_copy;
  bool takes_transposed_copy;
};

Refusal fit_operand(const OperandNeeds& needs, const Lines& lines, bool& copies) {
  if (lines.has_other_order() && !needs.takes_any_copy) {
    if (!needs.takes_transposed_copy) return Refusal::layout;
    if (lines.padded_bytes() > kMostTransposedBytes) return Refusal::transposition_too_large;
  }
  const bool by_tma = needs.style == Style::tma;
  const auto reaches = [&](int64_t pitch) {
    const double bytes = 1.0 * pitch * size_of(needs.dtype);
    if (by_tma) return bytes >= 0 && bytes < kTmaPitchLimit;
    const int64_t count = needs.shuffled || lines.is_shuffled ? round_up(lines.count, 16) + 1  //
                                                              : lines.count;
    return bytes * (smaller<int64_t>(count, needs.lines_per_tile) - 1) < kIndexLimit / 2;
  };
  // The copy engine stops at the end of a line, but cannot describe an empty tensor; a buffer load
  // takes its whole vector.
  const bool is_readable =
      by_tma ? lines.count > 0 && lines.length > 0 && !lines.is_shuffled &&
                   reaches(lines.batch_strides[0]) && reaches(lines.batch_strides[1])
             : (lines.is_padded || lines.length % lines.vector_length() == 0) &&
                   (lines.is_shuffled || !needs.shuffled);
  copies =
      !(lines.dtype == needs.dtype && lines.are_aligned() && is_readable && reaches(lines.pitch));
  if (!copies) return Refusal::none;
  if (!reaches(lines.padded_length())) return Refusal::pitch;
  // Short or broadcast lines can make the copy many times the operand.
  const double held =
      lines.matrices() * (lines.pitch ? lines.count : 1) * (lines.step ? lines.length : 1);
  const bool swells = lines.padded_bytes() > larger(0x1p28, 2 * held * lines.element_bytes);
  return swells && !needs.takes_any_copy ? Refusal::copy_too_large : Refusal::none;
}

std::string describe_types(DType a, DType b) {
  return a == b ? name_of(a) : join(name_of(a), " by ", name_of(b));
}

}  // namespace

Candidate::Candidate(const Kernel& source) : Tiling(source) {
  const Row& row = source.row;
  if (style == Style::cpu) {
    isa = row.text("isa");
    isa_is_present = cpu::supports(isa);
    packs = row.text("pipeline") == "packed";
    return;
  }
  dtype_b = dtype_named(row.text("dtype_b"));
  block_scales = row.integer("block_scales");
  if (dtype != DType::fp32 || !row.text("arch").starts_with("sm_")) return;
  transposes_slowly = order_a == 'c' || order_b == 'r';
  serves_all_layouts = !transposes_slowly && (tf32 || row.text("pipeline") == "comp_async");
}

bool Candidate::takes_types(const GemmParams& problem) const {
  if (style == Style::cpu) return dtype == problem.a.dtype;
  if (dtype == DType::bf16 && is_byte_float(problem.a.dtype)) return true;  // Once widened.
  return dtype == problem.a.dtype && dtype_b == problem.b.dtype;
}

Fit Candidate::fit(const GemmParams& problem, const Request& request) const {
  if (!takes_types(problem)) return {Refusal::dtype};
  if (style == Style::cpu) return {isa_is_present ? cpu_refusal(*this, problem) : Refusal::isa};
  if (tf32 && !request.allow_tf32) return {Refusal::tf32};
  const bool needs_scales = problem.k > 0
                                ? problem.has_block_scales()
                                : block_scales && problem.epilogue.out.dtype != DType::int32;
  if (block_scales != needs_scales) return {Refusal::block_scales};
  const bool is_packed = problem.packing_b != Packing::none;
  if (problem.packing_b == Packing::cpu_panels || (is_packed && order_b != 'c')) {
    return {Refusal::packing};
  }

  if (problem.offsets && order_a == 'c') return {Refusal::group_starts};

  Fit fit;
  if (style == Style::gather) {
    fit.copies_a = problem.a.dtype != dtype;
    // A shuffled weight may be too deep for the other kernels' offsets, and is then unshuffled.
    fit.copies_b = problem.b.dtype != dtype_b || problem.packing_b == Packing::shuffled;
  } else {
    const bool any_copy = size_of(problem.a.dtype) == 1 || block_scales || is_packed ||
                          needs_shuffled_b || request.is_grouped();
    fit.refusal = fit_operand(
        {style, dtype, order_a == 'r' ? tile_m : tile_k, false, any_copy, serves_all_layouts},
        lines_of_a(problem, order_a), fit.copies_a);
    if (fit.refusal != Refusal::none) return fit;
    fit.refusal = fit_operand({style, dtype_b, order_b == 'c' ? tile_n : tile_k, needs_shuffled_b,
                               any_copy, serves_all_layouts},
                              lines_of_b(problem, order_b), fit.copies_b);
    if (fit.refusal != Refusal::none) return fit;
  }
  if (problem.m == 0 || problem.n == 0 || problem.matrices() == 0) return {};
  if (style == Style::tma && larger(larger(problem.m, problem.n), problem.k) > kTmaSizeLimit) {
    return {Refusal::too_large};
  }
  if (1.0 * tile_rows(problem) * tile_columns(problem) >= kIndexLimit ||
      problem.k >= (kIndexLimit - 16) * tile_k) {
    return {Refusal::too_large};
  }
  return fit;
}

std::string Candidate::explain(Refusal refusal, const GemmParams& problem) const {
  switch (refusal) {
    case Refusal::dtype:
      return join("it takes ", describe_types(dtype, dtype_b), ", and the operands are ",
                  describe_types(problem.a.dtype, problem.b.dtype));
    case Refusal::tf32:
      return "it rounds to tf32, which needs allow_tf32=True";
    case Refusal::isa:
      return join("this processor lacks ", isa);
    case Refusal::block_scales:
      return block_scales ? "it is for block scales, and the problem has none"
                          : "it has no block scales";
    case Refusal::packing:
      return "it cannot read b as it was preshuffled";
    case Refusal::group_starts:
      return "it reads columns of a in aligned vectors, and a group may start on any row";
    case Refusal::layout:
      return join("it reads layout ", order_a, order_b, "r, and the problem is ",
                  gemm_layout(problem));
    case Refusal::too_large:
      return "its 31-bit coordinates cannot cover the problem";
    case Refusal::pitch:
      return "the lines of one tile lie further apart than its offsets reach";
    case Refusal::copy_too_large:
      return "it needs an aligned copy of an operand, over 256 MiB and twice the operand's size";
    case Refusal::transposition_too_large:
      return "it needs a transposed copy of an operand, over 1 GiB";
    case Refusal::none:
      break;
  }
  return "";
}

}  // namespace ckt::gemm_detail
