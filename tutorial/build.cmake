# How the tutorial's kernels and programs are built.

set(tutorial_dir ${CMAKE_CURRENT_LIST_DIR})
set(tutorial_kernel_dir ${PROJECT_BINARY_DIR}/tutorial/kernels)
set(tutorial_includes ${PROJECT_SOURCE_DIR}/include)
file(READ ${PROJECT_SOURCE_DIR}/instances/targets.json tutorial_targets)

# Writes the source of one kernel for one target, and gives its path without the suffix.
function(tutorial_write_source name arch stem_variable)
  string(JSON family GET "${tutorial_targets}" targets ${arch} family)
  string(TOUPPER ${family} family)
  get_target_property(header tutorial_kernel_${name} HEADER)
  get_target_property(type tutorial_kernel_${name} KERNEL_TYPE)
  set(stem ${tutorial_kernel_dir}/${name}_${arch})
  file(CONFIGURE OUTPUT ${stem}.cpp @ONLY CONTENT [[
#define CKT_FAMILY_@family@
#include "@header@"

namespace tutorial::entry {
using Chosen = @type@;
CKT_DEFINE_KERNEL(@name@, Chosen, Chosen::kShape.threads, Chosen::kShape.lds_bytes, kBlocksPerUnit)
}
]])
  set(${stem_variable} ${stem} PARENT_SCOPE)
endfunction()

# The simulator runs the same source, compiled for the host.
function(tutorial_simulate name arch)
  set(library tutorial_${name}_${arch})
  if(TARGET ${library})
    return()
  endif()
  tutorial_write_source(${name} ${arch} stem)
  add_library(${library} MODULE ${stem}.cpp)
  target_include_directories(${library} PRIVATE ${tutorial_includes})
  target_compile_definitions(${library} PRIVATE CKT_SIMULATE)
  target_compile_options(${library} PRIVATE -O2 -fvisibility=hidden -fno-strict-aliasing)
  set_target_properties(${library} PROPERTIES PREFIX "" OUTPUT_NAME ${name}_${arch} SUFFIX .so
    LIBRARY_OUTPUT_DIRECTORY $<1:${tutorial_kernel_dir}>)
  add_dependencies(tutorial_kernel_${name} ${library})
endfunction()

# Compiles the C++ `type` of a lesson's kernel.hpp for each GPU target and each simulator.
function(tutorial_kernel name lesson type)
  if(TARGET tutorial_kernel_${name})
    return()
  endif()
  list(TRANSFORM CKT_BUILT_TARGETS REPLACE ".+" "${tutorial_kernel_dir}/${name}_\\0.bin"
    OUTPUT_VARIABLE objects)
  add_custom_target(tutorial_kernel_${name} DEPENDS ${objects})
  set_target_properties(tutorial_kernel_${name} PROPERTIES
    HEADER ${tutorial_dir}/${lesson}/kernel.hpp KERNEL_TYPE "${type}")
  foreach(arch IN LISTS CKT_BUILT_TARGETS)
    tutorial_write_source(${name} ${arch} stem)
    # A reader who tries a larger tile gets a warning, not an error.
    add_custom_command(
      OUTPUT ${stem}.bin ${stem}.json
      COMMAND ${CKT_GENERATOR} compile ${stem}.cpp --arch ${arch} --compiler ${CKT_COMPILER_${arch}}
        --may-spill
      DEPENDS ${stem}.cpp ${CKT_KERNEL_DIR}/${arch}.command
      DEPFILE ${stem}.d
      COMMENT "Compiling ${name} for ${arch}"
      VERBATIM)
  endforeach()
  foreach(arch IN LISTS TUTORIAL_SIMULATE)
    tutorial_simulate(${name} ${arch})
  endforeach()
endfunction()

list(GET TUTORIAL_SIMULATE 0 default_simulator)
add_library(tutorial_host STATIC host/arguments.cpp host/matrix.cpp host/runner.cpp)
target_link_libraries(tutorial_host PUBLIC ckt_runtime)
# A program reads a kernel's parameters and shape from the kernel's own header, and the simulator's
# instructions let a host compiler parse that.
target_compile_definitions(tutorial_host PUBLIC CKT_SIMULATE CKT_FAMILY_CDNA3)
set_source_files_properties(host/runner.cpp PROPERTIES COMPILE_DEFINITIONS
  "TUTORIAL_KERNELS_FROM_BIN=\"../tutorial/kernels\";TUTORIAL_DEFAULT_SIMULATOR=\"${default_simulator}\"")
# Optimising these takes longer than it saves.
set_source_files_properties(host/arguments.cpp host/runner.cpp PROPERTIES COMPILE_OPTIONS -O0)

# A program in bin/: a lesson's main.cpp, compiled once for all its variants, and any SOURCES.
function(tutorial_program name lesson)
  cmake_parse_arguments(PARSE_ARGV 2 given "" "" "KERNELS;SOURCES")
  if(NOT TARGET tutorial_${lesson})
    add_library(tutorial_${lesson} OBJECT ${lesson}/main.cpp)
    target_link_libraries(tutorial_${lesson} PUBLIC tutorial_host)
  endif()
  add_executable(${name} ${given_SOURCES})
  target_link_libraries(${name} PRIVATE tutorial_${lesson})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY $<1:${PROJECT_BINARY_DIR}/bin>)
  list(TRANSFORM given_KERNELS PREPEND tutorial_kernel_)
  add_dependencies(${name} ${given_KERNELS})
  add_dependencies(tutorial ${name})
endfunction()

# A program for one kernel of a lesson that has several. `definition` tells main.cpp which, and
# may name the BuiltKernel as `kernel`.
function(tutorial_variant name lesson kernel_name type definition)
  tutorial_kernel(${kernel_name} ${lesson} "${type}")
  set(source ${CMAKE_CURRENT_BINARY_DIR}/chosen/${kernel_name}.cpp)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
#include "@tutorial_dir@/@lesson@/kernel.hpp"
#include "@tutorial_dir@/host/runner.hpp"
using namespace tutorial;
constexpr BuiltKernel kernel = {"@kernel_name@", @type@::kShape};
@definition@
]])
  tutorial_program(${name} ${lesson} KERNELS ${kernel_name} SOURCES ${source})
endfunction()
