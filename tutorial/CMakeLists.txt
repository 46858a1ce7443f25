# The programs of docs/tutorial.md. The target `tutorial` builds them all.

set(kernel N CACHE STRING "basic_gemm's kernel: N, or A to H")
option(ENABLE_TOY_FA_FWD_OPT "Pipeline the loads of the tutorial's attention" OFF)
option(ENABLE_TOY_FA_FWD_QK_SWIZZLE "Reorder its keys, so that V is read in whole vectors" OFF)
option(ENABLE_TOY_FA_FWD_CACHE_AWARE "Give each die's blocks the same keys" OFF)
set(TUTORIAL_SIMULATE gfx942 CACHE STRING "The gfx targets that the tutorial can simulate")
if(NOT TUTORIAL_SIMULATE MATCHES "^gfx[0-9a-f]+(;gfx[0-9a-f]+)*$")
  message(FATAL_ERROR
    "TUTORIAL_SIMULATE is '${TUTORIAL_SIMULATE}', but must be a list such as gfx942;gfx1201")
endif()

add_compile_options(${CKT_WARNINGS})
add_custom_target(tutorial)
include(build.cmake)

tutorial_kernel(add_basic 00_add_basic AddBasic)
tutorial_program(add_basic 00_add_basic KERNELS add_basic)

tutorial_kernel(add 01_add Add)
tutorial_program(add 01_add KERNELS add)

# basic_gemm is the chosen letter. basic_gemm_N to basic_gemm_H are there to compare.
function(tutorial_gemm name letter)
  tutorial_variant(${name} 02_gemm gemm_${letter} "Gemm<Kernel${letter}>"
    "extern const BuiltKernel kChosenKernel = kernel;")
endfunction()

set(letters N A B C D E F G H)
foreach(letter IN LISTS letters)
  tutorial_gemm(basic_gemm_${letter} ${letter})
endforeach()
string(TOUPPER "${kernel}" chosen_letter)
if(NOT chosen_letter IN_LIST letters)
  message(WARNING "kernel is '${kernel}', which is neither N nor A to H, so basic_gemm is N")
  set(chosen_letter N)
endif()
tutorial_gemm(basic_gemm ${chosen_letter})

tutorial_kernel(row_reduce 03_row_reduce RowReduce)
tutorial_program(row_reduce 03_row_reduce KERNELS row_reduce)

# The arguments after the name are the options that are on. It sets `switches`.
function(tutorial_attention name)
  set(kernel_name attention)
  set(switches)
  foreach(option OPT QK_SWIZZLE CACHE_AWARE)
    if(option IN_LIST ARGN)
      string(TOLOWER ${kernel_name}_${option} kernel_name)
      list(APPEND switches true)
    else()
      list(APPEND switches false)
    endif()
  endforeach()
  list(JOIN switches ", " switches)
  tutorial_variant(${name} 04_flash_attention_fwd ${kernel_name} "Attention<128, ${switches}>"
    "BuiltKernel choose_kernel(int, int) { return kernel; }")
  set(switches "${switches}" PARENT_SCOPE)
endfunction()

# Each of these adds one option to the one before.
tutorial_attention(basic_flash_attention_fwd_plain)
tutorial_attention(basic_flash_attention_fwd_opt OPT)
tutorial_attention(basic_flash_attention_fwd_qk_swizzle OPT QK_SWIZZLE)
tutorial_attention(basic_flash_attention_fwd_cache_aware OPT QK_SWIZZLE CACHE_AWARE)

set(chosen_options)
foreach(option OPT QK_SWIZZLE CACHE_AWARE)
  if(ENABLE_TOY_FA_FWD_${option})
    list(APPEND chosen_options ${option})
  endif()
endforeach()
tutorial_attention(basic_flash_attention_fwd ${chosen_options})

set(generator ${CMAKE_CURRENT_SOURCE_DIR}/05_codegen_flash_attention_fwd/generate_instances.py)
set(dispatcher ${CMAKE_CURRENT_BINARY_DIR}/chosen/by_size.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${generator})
execute_process(COMMAND ${Python_EXECUTABLE} ${generator} ${dispatcher} "${switches}"
  OUTPUT_VARIABLE instances OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
set(instance_names)
foreach(instance IN LISTS instances)
  string(REGEX MATCH "(.*)=(.*)" matched "${instance}")
  list(APPEND instance_names ${CMAKE_MATCH_1})
  tutorial_kernel(${CMAKE_MATCH_1} 04_flash_attention_fwd "${CMAKE_MATCH_2}")
endforeach()
tutorial_program(codegen_basic_flash_attention_fwd 04_flash_attention_fwd
  KERNELS ${instance_names} SOURCES ${dispatcher})

# What the page's pictures are drawn from.
add_executable(tutorial_index_maps report/index_maps.cpp)
target_link_libraries(tutorial_index_maps PRIVATE tutorial_host)
target_compile_options(tutorial_index_maps PRIVATE -O0)
set_target_properties(tutorial_index_maps PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/bin>)
add_dependencies(tutorial tutorial_index_maps)

if(BUILD_TESTING)
  include(tests/tests.cmake)
endif()
