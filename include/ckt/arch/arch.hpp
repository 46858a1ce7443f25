// Picks the instructions of the target. A kernel's source defines one CKT_FAMILY_* macro, and the
// simulator's compile adds CKT_SIMULATE. With neither, this is host code.
#pragma once

#if defined(CKT_FAMILY_CDNA2) || defined(CKT_FAMILY_CDNA3) || defined(CKT_FAMILY_CDNA4)
#define CKT_CDNA
#elif defined(CKT_FAMILY_RDNA3) || defined(CKT_FAMILY_RDNA4)
#define CKT_RDNA
#endif

#if defined(CKT_SIMULATE)
#include "ckt/arch/sim.hpp"
#elif defined(CKT_CDNA) || defined(CKT_RDNA)
#include "ckt/arch/amd.hpp"
#elif defined(CKT_FAMILY_SM80) || defined(CKT_FAMILY_SM90)
#include "ckt/arch/sm80.hpp"
#else
#include "ckt/arch/host.hpp"
#endif

#if defined(CKT_CDNA)
#include "ckt/arch/cdna.hpp"
#elif defined(CKT_RDNA)
#include "ckt/arch/rdna.hpp"
#elif defined(CKT_FAMILY_SM90)
#include "ckt/arch/sm90.hpp"
#endif

#if defined(CKT_FAMILY_CDNA2) || defined(CKT_FAMILY_CDNA3) || defined(CKT_RDNA)
namespace ckt::arch {
// These targets have no 16-byte loads to LDS. A pipeline that uses them here fails to compile.
template <class... Arguments>
void buffer_load_to_lds(Arguments...) = delete;
template <int kPending>
void wait_for_async_loads() = delete;
}  // namespace ckt::arch
#endif
