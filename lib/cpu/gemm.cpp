// The GEMM entry points of one instruction set.
#include "ckt/cpu/gemm_direct.hpp"
#include "ckt/cpu/gemm_packed.hpp"

CKT_CPU_ENTRY(gemm, _packed)(const void* params) {
  ckt::cpu::CKT_CPU_ISA::gemm_packed(*static_cast<const ckt::GemmParams*>(params));
}

CKT_CPU_ENTRY(gemm, _direct)(const void* params) {
  ckt::cpu::CKT_CPU_ISA::gemm_direct(*static_cast<const ckt::GemmParams*>(params));
}
