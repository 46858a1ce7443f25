# GPU kernels: the generator's plan, and one command for each code object.

set(CKT_GENERATOR ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/generate.py)
set(CKT_KERNEL_DIR ${PROJECT_BINARY_DIR}/kernels)

# Runs the generator, and reads the variables of its plan.cmake. Each setting is a CMake variable,
# or else an environment variable.
macro(ckt_plan_kernels)
  list(JOIN CKT_CPU_ISAS "," isas)
  set(arguments --output ${CKT_KERNEL_DIR} --isas ${isas} --source-dir ${PROJECT_SOURCE_DIR})
  foreach(setting GPU_TARGETS:targets CK_TILE_OPS:ops CK_TILE_KERNEL_SETS:kernel-sets
      CK_TILE_HIP_COMPILER:clang CMAKE_CUDA_COMPILER:nvcc)
    string(REGEX MATCH "(.*):(.*)" matched ${setting})
    # Cached, so that a build that configures again in another shell keeps its targets. pip's
    # builds always configure, and follow the environment.
    if(DEFINED ENV{${CMAKE_MATCH_1}} AND NOT DEFINED ${CMAKE_MATCH_1})
      set(${CMAKE_MATCH_1} "$ENV{${CMAKE_MATCH_1}}")
      if(NOT SKBUILD)
        set(${CMAKE_MATCH_1} "$ENV{${CMAKE_MATCH_1}}" CACHE STRING "From the environment")
      endif()
    endif()
    if(DEFINED ${CMAKE_MATCH_1})
      string(REPLACE ";" "," value "${${CMAKE_MATCH_1}}")
      list(APPEND arguments "--${CMAKE_MATCH_2}=${value}")
    endif()
  endforeach()

  execute_process(COMMAND ${CKT_GENERATOR} plan ${arguments}
    RESULT_VARIABLE failed OUTPUT_VARIABLE counts ERROR_VARIABLE messages)
  if(failed)
    message(FATAL_ERROR "${messages}")
  elseif(messages)
    message(WARNING "${messages}")
  endif()
  string(STRIP "${counts}" counts)
  string(REPLACE "\n" "\n-- " counts "${counts}")
  message(STATUS "${counts}")
  include(${CKT_KERNEL_DIR}/plan.cmake)
  message(STATUS "Targets: cpu;${CKT_BUILT_TARGETS}")
  if(CKT_KERNEL_SET_FILES AND NOT SKBUILD)
    # Absolute, as the next configure may start in another folder.
    set(CK_TILE_KERNEL_SETS "${CKT_KERNEL_SET_FILES}" CACHE STRING "Further kernel sets" FORCE)
  endif()

  file(GLOB plan_inputs CONFIGURE_DEPENDS
    ${PROJECT_SOURCE_DIR}/instances/*.json ${PROJECT_SOURCE_DIR}/src/ck_tile_py/_generator/*.py)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
    ${plan_inputs} ${CKT_KERNEL_SET_FILES})
endmacro()

# Adds a family's GPU kernels to the library ckt_code, and its whole table to ckt_<family>.
function(ckt_embed_kernels family)
  set(objects)
  foreach(arch IN LISTS CKT_BUILT_TARGETS)
    foreach(name IN LISTS CKT_KERNELS_${family}_${arch})
      set(stem ${CKT_KERNEL_DIR}/${name})
      add_custom_command(
        OUTPUT ${stem}.bin ${stem}.json
        COMMAND ${CKT_GENERATOR} compile ${stem}.src --arch ${arch} --compiler ${CKT_COMPILER_${arch}}
          ${CKT_FLAGS_${name}}
        DEPENDS ${stem}.src ${CKT_KERNEL_DIR}/${arch}.command
        DEPFILE ${stem}.d
        COMMENT "Compiling ${name}"
        VERBATIM)
      list(APPEND objects ${stem}.bin ${stem}.json)
    endforeach()
  endforeach()
  add_custom_target(ckt_${family}_kernels DEPENDS ${objects})
  add_dependencies(ckt_code ckt_${family}_kernels)
  set(table ${CKT_KERNEL_DIR}/${family}_table.cpp)
  set_source_files_properties(${table} PROPERTIES OBJECT_DEPENDS "${objects}")
  target_sources(ckt_code PRIVATE ${table})
  set(joined ${CKT_KERNEL_DIR}/${family}_family.cpp)
  set_source_files_properties(${joined} PROPERTIES UNITY_GROUP ${family}_)
  target_sources(ckt_${family} PRIVATE ${joined})
endfunction()
