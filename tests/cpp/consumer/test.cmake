# Builds and runs the project in this folder, edits a declaration, and does so again.
cmake_minimum_required(VERSION 3.22)

function(run)
  execute_process(COMMAND ${ARGN} RESULT_VARIABLE failed OUTPUT_VARIABLE text ERROR_VARIABLE text)
  if(failed)
    message(FATAL_ERROR "${ARGN}\n${text}")
  endif()
  set(printed "${text}" PARENT_SCOPE)
endfunction()

function(expect pattern)
  if(NOT printed MATCHES "${pattern}")
    message(FATAL_ERROR "'${pattern}' is not in:\n${printed}")
  endif()
endfunction()

set(work "${BUILD}/consumers/by ${WAY}")
file(REMOVE_RECURSE ${work})
file(COPY ${CMAKE_CURRENT_LIST_DIR}/ DESTINATION ${work}/source)
file(MAKE_DIRECTORY ${work}/build ${BUILD}/ckt_kernels)
# The examples have compiled the same kernels.
file(CREATE_LINK ${BUILD}/ckt_kernels ${work}/build/ckt_kernels SYMBOLIC)

set(settings ${work}/settings.cmake)
if(WAY STREQUAL "find_package")
  run(${CMAKE_COMMAND} --install ${BUILD} --component cpp --prefix ${work}/staged)
  file(RENAME ${work}/staged ${work}/prefix)
  file(WRITE ${settings} "set(CMAKE_PREFIX_PATH [[${work}/prefix]] CACHE PATH [[]])")
else()
  # No kernel need be compiled: the reused tables hold those of the build under test.
  file(WRITE ${settings} "set(CHECKOUT [[${SOURCE}]] CACHE PATH [[]])
    set(GPU_TARGETS [[]] CACHE STRING [[]])
    set(CMAKE_CXX_COMPILER_LAUNCHER [[${work}/source/reuse_objects;${BUILD}]] CACHE STRING [[]])")
endif()
run(${CMAKE_COMMAND} -S ${work}/source -B ${work}/build -C ${settings} -G Ninja
  -DCMAKE_MAKE_PROGRAM=${NINJA} -DCMAKE_CXX_COMPILER=${CXX} -DPython_EXECUTABLE=${PYTHON})

function(build_and_run tile)
  run(${CMAKE_COMMAND} --build ${work}/build)
  # With no PATH, it cannot be using Python or a compiler.
  run(${CMAKE_COMMAND} -E env PATH= ${work}/build/consumer)
  expect("own ran gemm_gfx942_fp16_rcr_compv4_cshuffle_intrawave_${tile}x${tile}x32")
  expect("layers ran gemm_gfx942_fp16_rcr_mem_")
  expect("from_file ran gemm_cpu_fp16_portable_packed")
endfunction()

build_and_run(128)
run(${CMAKE_COMMAND} --build ${work}/build)
expect("no work to do")
if(WAY STREQUAL "find_package")
  file(WRITE ${work}/source/sizes.hpp "constexpr int kTile = 64;\n")
  build_and_run(64)
endif()
file(REMOVE_RECURSE ${work})
