#include "candidate.hpp"

#include "ckt/cpu/support.hpp"

namespace ckt::conv_detail {

Candidate::Candidate(const Kernel& source) : Tiling(source) {
  if (style != Style::cpu) return;
  isa = source.row.text("isa");
  isa_is_present = cpu::supports(isa);
  is_direct_on_cpu = source.row.text("pipeline") == "direct";
}

const Candidate& Candidate::of(const Kernel& kernel) {
  static auto& candidates = *new LazyMap<const Kernel*, Candidate>;
  return candidates.get(&kernel, [&] { return Candidate(kernel); });
}

}  // namespace ckt::conv_detail
