# The public C++ API, and projects that use it. The examples are tests of it too.
if(NOT (TARGET ckt_gemm AND TARGET ckt_conv AND TARGET ckt_attention))
  return()
endif()

set(api_targets ${CKT_BUILT_TARGETS} gfx942)
foreach(test api_registry api_operations)
  add_executable(${test} ${test}.cpp)
  target_compile_options(${test} PRIVATE -O0)
  add_test(NAME ${test} COMMAND ${test})
endforeach()
ckt_declare_kernels(api_operations TARGETS ${api_targets})
target_link_libraries(api_registry PRIVATE ckt::dispatcher)

if(CMAKE_GENERATOR STREQUAL "Ninja")
  foreach(way find_package add_subdirectory)
    add_test(NAME consumer_by_${way} COMMAND ${CMAKE_COMMAND} -DWAY=${way}
      -DSOURCE=${PROJECT_SOURCE_DIR} -DBUILD=${PROJECT_BINARY_DIR} -DCXX=${CMAKE_CXX_COMPILER}
      -DNINJA=${CMAKE_MAKE_PROGRAM} -DPYTHON=${Python_EXECUTABLE}
      -P ${CMAKE_CURRENT_LIST_DIR}/consumer/test.cmake)
  endforeach()
endif()
