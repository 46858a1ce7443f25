# The launchers' tests. None needs a GPU, and NVIDIA's are hidden from them.
find_package(Threads REQUIRED)

foreach(stand_in hip_stand_in hip_stand_in_old)
  add_library(${stand_in} MODULE ${CMAKE_CURRENT_LIST_DIR}/hip_stand_in.cpp)
  target_compile_features(${stand_in} PRIVATE cxx_std_17)
endforeach()
target_compile_definitions(hip_stand_in_old PRIVATE HIP_STAND_IN_OLD)

# Further arguments are the test's environment.
function(ckt_add_gpu_test name)
  add_executable(${name} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${name}.cpp)
  target_link_libraries(${name} PRIVATE ckt_runtime Threads::Threads ${CMAKE_DL_LIBS})
  add_test(NAME ${name} COMMAND ${name})
  set_property(TEST ${name} PROPERTY ENVIRONMENT CUDA_VISIBLE_DEVICES=-1 ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 120)
endfunction()

ckt_add_gpu_test(gpu_hip
  CK_TILE_HIP_LIBRARY=$<TARGET_FILE:hip_stand_in>
  HIP_STAND_IN_LOG=${CMAKE_CURRENT_BINARY_DIR}/gpu_hip_calls.jsonl)
add_dependencies(gpu_hip hip_stand_in)

ckt_add_gpu_test(gpu_discovery)
add_dependencies(gpu_discovery hip_stand_in hip_stand_in_old)
target_compile_definitions(gpu_discovery PRIVATE
  STAND_IN="$<TARGET_FILE:hip_stand_in>"
  OLD_STAND_IN="$<TARGET_FILE:hip_stand_in_old>")

ckt_add_gpu_test(gpu_real_hip)

# The tests' own libcuda.so.1: once it is loaded, dlopen finds it by its soname.
add_library(cuda_stand_in SHARED ${CMAKE_CURRENT_LIST_DIR}/gpu_cuda_stand_in.cpp)
target_compile_features(cuda_stand_in PRIVATE cxx_std_20)
set_target_properties(cuda_stand_in PROPERTIES
  OUTPUT_NAME cuda
  SOVERSION 1
  CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/cuda_stand_in)
ckt_add_gpu_test(gpu_cuda CK_TILE_HIP_LIBRARY=$<TARGET_FILE:hip_stand_in>)
add_dependencies(gpu_cuda hip_stand_in)
target_link_libraries(gpu_cuda PRIVATE cuda_stand_in)
# An RPATH, unlike a RUNPATH, comes before a real driver on LD_LIBRARY_PATH.
target_link_options(gpu_cuda PRIVATE LINKER:--disable-new-dtags)
