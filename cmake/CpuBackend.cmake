# The CPU back end: its instruction sets, and kernels compiled once for each.
#
#   CKT_CPU_ISAS                             the sets of this processor family, widest first
#   CKT_CPU_SUPPORT_SOURCES                  plain-flag files, for one library in the process
#   ckt_add_cpu_kernels(<target> <source>)   adds <source>, built for every set, to <target>

get_filename_component(CKT_CPU_ROOT "${CMAKE_CURRENT_LIST_DIR}/.." ABSOLUTE)

set(CKT_CPU_SUPPORT_SOURCES
    "${CKT_CPU_ROOT}/lib/cpu/gemm_cost.cpp"
    "${CKT_CPU_ROOT}/lib/cpu/gemm_groups.cpp"
    "${CKT_CPU_ROOT}/lib/cpu/gemm_schedule.cpp"
    "${CKT_CPU_ROOT}/lib/cpu/gemm_shared.cpp"
    "${CKT_CPU_ROOT}/lib/cpu/panels.cpp"
    "${CKT_CPU_ROOT}/lib/cpu/product.cpp"
    "${CKT_CPU_ROOT}/lib/cpu/support.cpp"
    "${CKT_CPU_ROOT}/lib/cpu/thread_pool.cpp")

if(DEFINED CKT_CPU_ISAS)
  # A subset, which must end with portable, saves time in a build for one machine.
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(CKT_CPU_ISAS amx_bf16 avx512_bf16 avx512 avx2 portable)
else()
  set(CKT_CPU_ISAS portable)
endif()

# These must match what ckt::cpu::supports() checks.
set(CKT_CPU_FLAGS_portable "")
set(CKT_CPU_FLAGS_avx2 -mavx2 -mfma -mf16c)
set(CKT_CPU_FLAGS_avx512
    ${CKT_CPU_FLAGS_avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512)
set(CKT_CPU_FLAGS_avx512_bf16 ${CKT_CPU_FLAGS_avx512} -mavx512bf16)
set(CKT_CPU_FLAGS_amx_bf16 ${CKT_CPU_FLAGS_avx512_bf16} -mamx-tile -mamx-bf16 -mamx-int8)

# No result depends on -fno-trapping-math; it lets the activations' selects vectorise.
set(CKT_CPU_FLAGS -O3 -fno-fast-math -fno-trapping-math)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # Scheduling before register allocation, the default on AArch64, spills the register tile.
  list(APPEND CKT_CPU_FLAGS -ffp-contract=fast -fno-schedule-insns)
  # The loops that must be unrolled say so. -O3 would copy the others too, and compile for longer.
  list(APPEND CKT_CPU_FLAGS -O2 -ftree-vectorize -fvect-cost-model=dynamic)
  # Joining a structure's fields into vectors makes their loads wait for the stores to retire.
  list(APPEND CKT_CPU_FLAGS -fno-tree-slp-vectorize)
  # A short loop that straddles two lines of code runs slower.
  list(APPEND CKT_CPU_FLAGS -falign-loops=32)
else()
  list(APPEND CKT_CPU_FLAGS -ffp-contract=on)
endif()

function(ckt_add_cpu_kernels target source)
  get_filename_component(stem "${source}" NAME_WE)
  foreach(isa IN LISTS CKT_CPU_ISAS)
    set(objects ${target}_cpu_${stem}_${isa})
    string(TOUPPER ${isa} upper_isa)
    add_library(${objects} OBJECT "${source}")
    target_include_directories(${objects} PRIVATE "${CKT_CPU_ROOT}/include")
    target_compile_features(${objects} PRIVATE cxx_std_20)
    target_compile_definitions(${objects} PRIVATE CKT_CPU_ISA=${isa} CKT_CPU_${upper_isa})
    target_compile_options(${objects} PRIVATE ${CKT_CPU_FLAGS} ${CKT_CPU_FLAGS_${isa}})
    set_target_properties(${objects} PROPERTIES
        POSITION_INDEPENDENT_CODE ON
        CXX_VISIBILITY_PRESET hidden
        INTERPROCEDURAL_OPTIMIZATION OFF)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${objects}>)
  endforeach()
endfunction()
