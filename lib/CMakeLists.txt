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

# The GPUs' rows and code objects. Shared, so that a wheel has them once for its modules and its
# archives. As one unit, the families' file-local names would clash.
add_library(ckt_code SHARED)
target_include_directories(ckt_code PRIVATE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(ckt_code PROPERTIES UNITY_BUILD OFF)

# The second argument, if any, is the source of the family's CPU kernels.
function(ckt_add_family family)
  if(NOT family IN_LIST CKT_FAMILIES)
    return()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${family}/*.cpp)
  add_library(ckt_${family} STATIC ${sources})
  target_link_libraries(ckt_${family} PUBLIC ckt_runtime ckt_code)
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

# The public C++ API. A family's part of it is in a folder of the family's name.
file(GLOB dispatcher_sources CONFIGURE_DEPENDS dispatcher/*.cpp)
add_library(ckt_dispatcher STATIC ${dispatcher_sources})
add_library(ckt::dispatcher ALIAS ckt_dispatcher)
foreach(family gemm conv attention)
  if(TARGET ckt_${family})
    file(GLOB family_sources CONFIGURE_DEPENDS dispatcher/${family}/*.cpp)
    target_sources(ckt_dispatcher PRIVATE ${family_sources})
    target_compile_definitions(ckt_dispatcher PRIVATE CKT_HAS_${family})
    target_link_libraries(ckt_dispatcher PRIVATE ckt_${family})
  endif()
endforeach()
target_link_libraries(ckt_dispatcher PUBLIC ckt_runtime PRIVATE ckt_measure Threads::Threads)
# Every installation compiles it, and no time of a kernel is spent in it.
target_compile_options(ckt_dispatcher PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1 -fno-inline-functions>)
set_target_properties(ckt_dispatcher PROPERTIES
  CXX_VISIBILITY_PRESET hidden UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
  # For ckt_declare_kernels, in any folder of any project.
  CKT_ROOT ${PROJECT_SOURCE_DIR}
  CKT_GENERATOR_DIR ${PROJECT_SOURCE_DIR}/src/ck_tile_py/_generator
  CKT_BUILT_TARGETS "${CKT_BUILT_TARGETS}"
  CKT_FAMILIES "${CKT_FAMILIES}")
