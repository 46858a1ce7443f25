#include "candidate.hpp"

#include "ckt/cpu/support.hpp"

namespace ckt::conv_detail {

Candidate::Candidate(const Kernel& source) : Tiling(source) {
  if (style != Style::cpu) return;
  isa = source.row.text("isa");
  isa_is_present = cpu::supports(isa);
  is_direct_on_cpu = source.row.text("pipeline") == "direct";
}

}  // namespace ckt::conv_detail
