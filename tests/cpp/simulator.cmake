# The simulator's tests, and their kernels: one library for each family.
find_package(Threads REQUIRED)

set(sim_tests ${CMAKE_CURRENT_LIST_DIR})
set(sim_kernel_dir ${CMAKE_CURRENT_BINARY_DIR}/sim_kernels)
set(sim_includes $<TARGET_PROPERTY:ckt_runtime,INTERFACE_INCLUDE_DIRECTORIES>)

add_custom_target(sim_kernels)
foreach(family cdna2 cdna3 cdna4 rdna3 rdna4)
  set(library sim_kernels_${family})
  string(TOUPPER CKT_FAMILY_${family} family_macro)
  add_library(${library} MODULE
    ${sim_tests}/sim_kernels/accesses.cpp
    ${sim_tests}/sim_kernels/gemm.cpp
    ${sim_tests}/sim_kernels/matrix.cpp
    ${sim_tests}/sim_kernels/synchronisation.cpp)
  # As when compiled on first use, kernels link nothing of ours.
  target_include_directories(${library} PRIVATE ${sim_includes})
  target_compile_features(${library} PRIVATE cxx_std_20)
  target_compile_definitions(${library} PRIVATE CKT_SIMULATE ${family_macro})
  target_compile_options(${library} PRIVATE -O2 -fvisibility=hidden -fno-strict-aliasing)
  set_target_properties(${library} PROPERTIES
    PREFIX "" OUTPUT_NAME ${family} SUFFIX .so LIBRARY_OUTPUT_DIRECTORY $<1:${sim_kernel_dir}>)
  add_dependencies(sim_kernels ${library})
endforeach()

foreach(test sim_device sim_faults sim_instructions)
  add_executable(${test} ${sim_tests}/${test}.cpp)
  target_link_libraries(${test} PRIVATE ckt_runtime Threads::Threads)
  target_compile_definitions(${test} PRIVATE SIM_KERNEL_DIR="${sim_kernel_dir}")
  # Optimising these takes longer than it saves.
  target_compile_options(${test} PRIVATE -O0)
  add_dependencies(${test} sim_kernels)
  add_test(NAME ${test} COMMAND ${test})
endforeach()

foreach(test sim_fibres sim_fibres_ucontext)
  add_executable(${test} ${sim_tests}/sim_fibres.cpp ${sim_tests}/../../lib/sim/fibre.cpp)
  target_include_directories(${test} PRIVATE ${sim_includes})
  target_compile_features(${test} PRIVATE cxx_std_20)
  add_test(NAME ${test} COMMAND ${test})
endforeach()
target_compile_definitions(sim_fibres_ucontext PRIVATE CKT_SIM_UCONTEXT)
