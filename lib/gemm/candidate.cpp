#include "candidate.hpp"

#include <cstdlib>

#include "ckt/cpu/support.hpp"
#include "ckt/host/errors.hpp"
#include "ckt/host/gemm.hpp"
#include "ckt/host/strided_array.hpp"

namespace ckt::gemm_detail {
namespace {

constexpr int64_t kIndexLimit = int64_t{1} << 31;
// Leaves room for a cluster's tile past the edge.
constexpr int64_t kTmaSizeLimit = kIndexLimit - 1024;
constexpr int64_t kTmaPitchLimit = int64_t{1} << 40;

// `lines_per_tile` is how many of the lines one block reads at a time.
Refusal fit_operand(Style style, const Lines& lines, int lines_per_tile, bool& repacks) {
  if (lines.has_other_order()) return Refusal::layout;
  const auto reaches = [&](int64_t pitch) {
    const double bytes = 1.0 * pitch * lines.element_bytes;
    if (style == Style::tma) return bytes < kTmaPitchLimit;
    return bytes * (smaller<int64_t>(lines.count, lines_per_tile) - 1) < kIndexLimit / 2;
  };
  // The copy engine stops at the end of a line; a buffer load takes its whole vector.
  const bool ends_well = style == Style::tma || lines.length % lines.vector_length() == 0;
  repacks = !(lines.are_aligned() && ends_well && reaches(lines.pitch));
  if (!repacks) return Refusal::none;
  if (!reaches(lines.padded_length())) return Refusal::pitch;

  // Short or broadcast lines can make the copy many times the operand.
  const double held = 1.0 * (lines.pitch ? lines.count : 1) * (lines.step ? lines.length : 1);
  const bool swells = lines.padded_bytes() > larger(0x1p28, 2 * held * lines.element_bytes);
  return swells ? Refusal::copy_too_large : Refusal::none;
}

}  // namespace

Candidate::Candidate(const Kernel& source)
    : kernel(&source), style(Style::cpu), dtype(dtype_named(source.row.text("dtype"))) {
  const Row& row = source.row;
  if (row.has("isa")) {
    isa = row.text("isa");
    isa_is_present = cpu::supports(isa);
    packs = row.text("pipeline") == "packed";
    return;
  }
  const std::string& layout = row.text("layout");
  style = row.text("pipeline") == "tma" ? Style::tma
          : layout == "any"             ? Style::gather
                                        : Style::vector;
  if (style != Style::gather) {
    order_a = layout[0];
    order_b = layout[1];
  }
  tf32 = row.has("tf32") && row.integer("tf32");
  tile_m = row.integer("tile_m");
  tile_n = row.integer("tile_n");
  tile_k = row.integer("tile_k");
  wave_m = row.integer("wave_m");
  wave_n = row.integer("wave_n");
  if (style == Style::tma) cluster_m = row.integer("cluster_m");
  steps_in_flight = row.integer("steps_in_flight");
  blocks_per_cu = row.integer("blocks_per_cu");
}

Fit Candidate::fit(const GemmParams& problem, bool allow_tf32) const {
  if (dtype != problem.a.dtype) return {Refusal::dtype};
  if (style == Style::cpu) return {isa_is_present ? Refusal::none : Refusal::isa};
  if (tf32 && !allow_tf32) return {Refusal::tf32};

  const bool is_empty = problem.m == 0 || problem.n == 0;
  if (is_empty && style == Style::gather) return {};

  Fit fit;
  if (style != Style::gather) {
    fit.refusal = fit_operand(style, Lines::of_a(problem, order_a),
                              order_a == 'r' ? tile_m : tile_k, fit.repacks_a);
    if (fit.refusal != Refusal::none) return fit;
    fit.refusal = fit_operand(style, Lines::of_b(problem, order_b),
                              order_b == 'c' ? tile_n : tile_k, fit.repacks_b);
    if (fit.refusal != Refusal::none) return fit;
  }
  if (style == Style::tma) {
    if (problem.k == 0) return {Refusal::no_depth};
    if (larger(larger(problem.m, problem.n), problem.k) > kTmaSizeLimit)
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
      return join("it takes ", name_of(dtype), ", and the operands are ", name_of(problem.a.dtype));
    case Refusal::tf32:
      return "it rounds to tf32, which needs allow_tf32=True";
    case Refusal::isa:
      return join("this processor lacks ", isa);
    case Refusal::layout:
      return join("it reads layout ", order_a, order_b, "r, and the problem is ",
                  gemm_layout(problem));
    case Refusal::no_depth:
      return "the copy engine cannot describe an operand with K = 0";
    case Refusal::too_large:
      return "its 31-bit coordinates cannot cover the problem";
    case Refusal::pitch:
      return "the lines of one tile lie further apart than its offsets reach";
    case Refusal::copy_too_large:
      return "it needs an aligned copy of an operand, over 256 MiB and twice the operand's size";
    case Refusal::none:
      break;
  }
  return "";
}

}  // namespace ckt::gemm_detail
