#include "ckt/host/machine.hpp"

#include "ckt/core/basics.hpp"
#include "ckt/cpu/support.hpp"

namespace ckt {

Machine::Machine(const Target& target, int units) : backend(target.backend), compute_units(units) {
  if (target.backend == Backend::cpu) {
    if (units == 0) compute_units = cpu::thread_count();
    return;
  }
  const Row& row = target.row;
  if (units == 0) compute_units = row.integer("compute_units");
  if (row.has("units_per_die")) dies = ceil_div(compute_units, row.integer("units_per_die"));
  clocks_per_second = row.number("clock_ghz") * 1e9;
  flops_16_bit = row.number("flops_16_bit");
  flops_8_bit = row.number("flops_8_bit");
  flops_fp32 = row.number("flops_fp32");
  cache_bytes = row.number("cache_bytes");
  memory_bytes_per_second = row.number("memory_gb_per_second") * 1e9;
}

}  // namespace ckt
