# The nanobind modules. The `python_libs` target also lays out a package that imports from
# <build>/python.
execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG REQUIRED)

set(package_dir ${PROJECT_BINARY_DIR}/python/ck_tile_py)

function(ckt_add_module name)
  nanobind_add_module(${name} NB_DOMAIN ck_tile_py NOMINSIZE NB_SUPPRESS_WARNINGS ${ARGN})
  target_compile_options(${name} PRIVATE ${CKT_WARNINGS})
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY $<1:${package_dir}> INSTALL_RPATH $ORIGIN)
  install(TARGETS ${name} LIBRARY DESTINATION ck_tile_py COMPONENT python)
  add_dependencies(python_libs ${name})
endfunction()

add_custom_target(python_libs ALL)
ckt_add_module(_runtime runtime.cpp selection.cpp)
target_link_libraries(_runtime PRIVATE ckt_runtime)

# Arrays and common arguments, compiled once for all families, against the same nanobind.
get_target_property(runtime_links _runtime LINK_LIBRARIES)
add_library(ckt_python STATIC
  arguments.cpp array.cpp call.cpp numpy_array.cpp operation.cpp small_arrays.cpp torch_array.cpp)
target_link_libraries(ckt_python PRIVATE ${runtime_links} Python::NumPy)
target_compile_definitions(ckt_python PRIVATE NB_DOMAIN=ck_tile_py)
target_compile_options(ckt_python PRIVATE ${CKT_WARNINGS})
set_target_properties(ckt_python PROPERTIES CXX_VISIBILITY_PRESET hidden)

set(gemm_sources batches.cpp gemm_arguments.cpp gemm_selection.cpp grouped_gemm.cpp offsets.cpp
  product.cpp product_shape.cpp scales.cpp weight.cpp)
file(GLOB attention_sources CONFIGURE_DEPENDS attention/*.cpp attention_*.cpp)
file(GLOB conv_sources CONFIGURE_DEPENDS conv/*.cpp conv_*.cpp)
foreach(family gemm conv attention elementwise measure)
  if(TARGET ckt_${family})
    ckt_add_module(_${family} ${family}.cpp ${${family}_sources})
    target_include_directories(_${family} PRIVATE .)
    target_link_libraries(_${family} PRIVATE ckt_python ckt_${family})
    # Most of each file's time would go on the same headers.
    set_target_properties(_${family} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  else()
    # One that an earlier configuration built would still be imported.
    file(GLOB stale ${package_dir}/_${family}.*.so)
    if(stale)
      file(REMOVE ${stale})
    endif()
  endif()
endforeach()

# Kernels compile on demand from the installed headers and sets.
install(TARGETS ckt_runtime LIBRARY DESTINATION ck_tile_py COMPONENT python)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/instances
  DESTINATION ck_tile_py/_data COMPONENT python)
install(FILES ${PROJECT_SOURCE_DIR}/benchmarks/workloads.toml
  DESTINATION ck_tile_py/_data/benchmarks COMPONENT python)

if(NOT SKBUILD)
  file(MAKE_DIRECTORY ${package_dir}/_data)
  # The pattern leaves out __pycache__.
  file(GLOB entries CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/ck_tile_py/*[!_])
  foreach(entry IN LISTS entries)
    get_filename_component(name ${entry} NAME)
    file(CREATE_LINK ${entry} ${package_dir}/${name} SYMBOLIC)
  endforeach()
  foreach(name include instances benchmarks)
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${name} ${package_dir}/_data/${name} SYMBOLIC)
  endforeach()
endif()
