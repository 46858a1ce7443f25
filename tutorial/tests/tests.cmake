# These run on a GPU if there is one, and else in the simulator.
function(tutorial_test name program)
  add_test(NAME tutorial_${name} COMMAND ${program} ${ARGN})
  set_tests_properties(tutorial_${name} PROPERTIES PASS_REGULAR_EXPRESSION "valid:y")
endfunction()

# No size is a whole number of tiles, or of vectors.
tutorial_test(add_basic add_basic -m=1001)
tutorial_test(add add -m 37 --n 523)
tutorial_test(row_reduce row_reduce -m=3 -n=4500)
tutorial_test(row_reduce_short row_reduce -m=9 -n=1)
tutorial_test(gemm basic_gemm 1 1 1 1)
foreach(letter IN LISTS letters)
  tutorial_test(gemm_${letter} basic_gemm_${letter} 1 261 139 203)
endforeach()
tutorial_test(attention basic_flash_attention_fwd 0 1 1 1 1 1 1)
foreach(variant plain opt qk_swizzle cache_aware)
  tutorial_test(attention_${variant} basic_flash_attention_fwd_${variant} 1 1 2 131 267 123 133)
  # With a small head, scores are close, so every key counts, and so would one past the end.
  tutorial_test(attention_${variant}_flat basic_flash_attention_fwd_${variant} 2 1 1 40 141 1 20)
endforeach()
tutorial_test(codegen_small codegen_basic_flash_attention_fwd 2 1 2 70 300 128 128)
tutorial_test(codegen_medium codegen_basic_flash_attention_fwd 3 1 1 70 2051 40 24)
tutorial_test(codegen_large codegen_basic_flash_attention_fwd 1 1 1 4100 9 72 8)

# The other matrix units spread their fragments otherwise.
foreach(arch gfx950 gfx1100 gfx1201)
  foreach(kernel_name gemm_A gemm_H attention attention_opt_qk_swizzle_cache_aware)
    tutorial_simulate(${kernel_name} ${arch})
  endforeach()
  set(device -device=sim:${arch})
  tutorial_test(gemm_A_${arch} basic_gemm_A 1 261 139 75 ${device})
  tutorial_test(gemm_H_${arch} basic_gemm_H 1 261 139 75 ${device})
  foreach(variant plain cache_aware)
    tutorial_test(attention_${variant}_${arch} basic_flash_attention_fwd_${variant}
      2 1 1 70 141 5 133 ${device})
  endforeach()
endforeach()
tutorial_simulate(row_reduce gfx1201)
tutorial_test(row_reduce_gfx1201 row_reduce -m=3 -n=4500 -device=sim:gfx1201)

if(NOT gfx942 IN_LIST TUTORIAL_SIMULATE)
  return()
endif()

add_executable(tutorial_block_order tests/block_order.cpp)
target_link_libraries(tutorial_block_order PRIVATE tutorial_host)
target_compile_options(tutorial_block_order PRIVATE -O0)
set_target_properties(tutorial_block_order PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/bin>)
add_dependencies(tutorial_block_order tutorial)
add_test(NAME tutorial_block_order COMMAND tutorial_block_order -device=sim:gfx942)

# It reads assembly with ck_tile_py, which pip has installed, or else this build holds.
if(CKT_BUILD_PYTHON)
  add_test(NAME tutorial_page_and_programs
    COMMAND ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_LIST_DIR})
  set(environment TUTORIAL_BUILD=set:${PROJECT_BINARY_DIR})
  if(NOT SKBUILD)
    list(APPEND environment PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python)
  endif()
  set_tests_properties(tutorial_page_and_programs PROPERTIES
    ENVIRONMENT_MODIFICATION "${environment}"
    SKIP_REGULAR_EXPRESSION "No module named '?(pytest|ml_dtypes|platformdirs|filelock)")
endif()
