add_compile_options(${CKT_WARNINGS})

# Most of each file's time would go on the same headers, so a folder compiles as one unit, and
# file-local names must be unique within it. Files that start with these words form their own.
function(ckt_compile_in_groups target folder)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(start "" cpu narrow hopper)
    file(GLOB sources ${folder}/${start}*.cpp)
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder}_${start})
  endforeach()
endfunction()

# Shared, so that all modules of a process have one set of devices and one thread pool.
file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cpp gpu/*.cpp sim/*.cpp)
add_library(ckt_runtime SHARED
  ${runtime_sources} ${CKT_CPU_SUPPORT_SOURCES} ${CKT_KERNEL_DIR}/target_table.cpp)
target_include_directories(ckt_runtime PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_features(ckt_runtime PUBLIC cxx_std_20)
target_compile_options(ckt_runtime PRIVATE -fno-semantic-interposition)
target_link_libraries(ckt_runtime PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# Its worker threads never stop, so it must never be unloaded.
target_link_options(ckt_runtime PRIVATE LINKER:-z,nodelete)
ckt_compile_in_groups(ckt_runtime runtime)
ckt_compile_in_groups(ckt_runtime sim)

# The second argument, if any, is the source of the family's CPU kernels.
function(ckt_add_family family)
  if(NOT family IN_LIST CKT_FAMILIES)
    return()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${family}/*.cpp)
  add_library(ckt_${family} STATIC ${sources})
  target_link_libraries(ckt_${family} PUBLIC ckt_runtime)
  set_target_properties(ckt_${family} PROPERTIES CXX_VISIBILITY_PRESET hidden)
  ckt_compile_in_groups(ckt_${family} ${family})
  if(ARGC GREATER 1)
    ckt_add_cpu_kernels(ckt_${family} ${CMAKE_CURRENT_SOURCE_DIR}/${ARGV1})
  endif()
  ckt_embed_kernels(${family})
endfunction()

ckt_add_family(copies)
ckt_add_family(gemm cpu/gemm.cpp)
ckt_add_family(attention cpu/attention.cpp)
ckt_add_family(conv cpu/conv.cpp)
ckt_add_family(elementwise cpu/add.cpp)
ckt_add_family(measure)

# What the families' planners share.
file(GLOB planning_sources CONFIGURE_DEPENDS planning/*.cpp)
add_library(ckt_planning STATIC ${planning_sources})
target_link_libraries(ckt_planning PUBLIC ckt_copies)
set_target_properties(ckt_planning PROPERTIES CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON)

foreach(planner ckt_gemm ckt_conv ckt_attention)
  if(TARGET ${planner})
    target_link_libraries(${planner} PUBLIC ckt_planning)
  endif()
endforeach()
