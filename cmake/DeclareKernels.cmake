# ckt_declare_kernels(<target> [TARGETS <gpu>...] [KERNEL_SETS <file>...] [MAX_KERNELS <count>]
#                     [NO_SIMULATOR])
#
# Builds the kernels that the target's sources declare, and links them in. See docs/cpp.md.
#
# The compiler leaves each declaration in its object file, so the generator runs between compiling
# and linking: whatever recompiles a declaration also generates its kernels again.
function(ckt_declare_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 given NO_SIMULATOR MAX_KERNELS "TARGETS;KERNEL_SETS")
  if(given_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "ckt_declare_kernels: unknown arguments ${given_UNPARSED_ARGUMENTS}")
  endif()
  get_target_property(type ${target} TYPE)
  if(NOT type MATCHES "^(EXECUTABLE|(SHARED|MODULE|STATIC)_LIBRARY)$")
    message(FATAL_ERROR "ckt_declare_kernels: ${target} is of type ${type}, but must be an "
      "executable, or a shared, module or static library")
  endif()
  if(NOT Python_EXECUTABLE)
    find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  endif()
  foreach(property ROOT GENERATOR_DIR BUILT_TARGETS FAMILIES)
    get_target_property(value ckt::dispatcher CKT_${property})
    string(REPLACE ";" "," library_${property} "${value}")
  endforeach()
  string(REPLACE "value-NOTFOUND" "" library_BUILT_TARGETS "${library_BUILT_TARGETS}")

  set(object ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.dir/ckt_kernels_$<CONFIG>.o)
  list(JOIN given_TARGETS "," targets)
  set(arguments --output ${object} --store ${CMAKE_BINARY_DIR}/ckt_kernels
    --cxx ${CMAKE_CXX_COMPILER} --built-targets=${library_BUILT_TARGETS}
    --families=${library_FAMILIES} --targets=${targets}
    --clang=${CK_TILE_HIP_COMPILER} --nvcc=${CMAKE_CUDA_COMPILER})
  if(given_MAX_KERNELS)
    list(APPEND arguments --max-kernels ${given_MAX_KERNELS})
  endif()
  if(given_NO_SIMULATOR)
    list(APPEND arguments --no-simulator)
  endif()
  file(GLOB_RECURSE inputs ${library_GENERATOR_DIR}/*.py ${library_ROOT}/include/ckt/*.hpp
    ${library_ROOT}/instances/*.json)
  foreach(file IN LISTS given_KERNEL_SETS)
    get_filename_component(file ${file} ABSOLUTE)
    list(APPEND arguments --kernel-set ${file})
    list(APPEND inputs ${file})
  endforeach()

  add_custom_command(TARGET ${target} PRE_LINK
    COMMAND ${Python_EXECUTABLE} ${library_ROOT}/cmake/generate.py declare ${arguments}
      $<TARGET_OBJECTS:${target}>
    COMMENT "Generating the kernels of ${target}"
    COMMAND_EXPAND_LISTS VERBATIM)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${inputs})
  # An option and no source, as every source is compiled before the command runs.
  if(type STREQUAL "STATIC_LIBRARY")
    target_link_options(${target} INTERFACE ${object})
    # An archive has no LINK_DEPENDS.
    get_target_property(sources ${target} SOURCES)
    list(GET sources 0 source)
    set_property(SOURCE ${source} APPEND PROPERTY OBJECT_DEPENDS ${inputs})
  else()
    target_link_options(${target} PRIVATE ${object})
  endif()
  # Objects that hold only a compiler's own form of the program would hide the declarations.
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-ffat-lto-objects> $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-fno-lto>)
  # As a property, which suits both forms of target_link_libraries.
  set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES ckt::dispatcher)
  if(type STREQUAL "STATIC_LIBRARY")
    set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES
      $<LINK_ONLY:ckt::dispatcher>)
  endif()
endfunction()
