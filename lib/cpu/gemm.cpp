// The GEMM entry points of one instruction set.
#include "ckt/cpu/gemm_direct.hpp"
#include "ckt/cpu/gemm_packed.hpp"

CKT_CPU_ENTRY(gemm, _packed)(const void* params) {
  ckt::cpu::CKT_CPU_ISA::gemm_packed(*static_cast<const ckt::GemmParams*>(params));
}

// The direct path has no use for the matrix unit.
#if !defined(CKT_CPU_AMX_BF16)
CKT_CPU_ENTRY(gemm, _direct)(const void* params) {
  ckt::cpu::CKT_CPU_ISA::gemm_direct(*static_cast<const ckt::GemmParams*>(params));
}
#endif
