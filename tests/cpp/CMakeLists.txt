add_compile_options(${CKT_WARNINGS})

file(GLOB plain_tests CONFIGURE_DEPENDS cpu_*.cpp host_*.cpp)
foreach(source IN LISTS plain_tests)
  get_filename_component(test ${source} NAME_WE)
  string(REGEX MATCH "attention|conv|gemm" family ${test})
  if(family AND NOT TARGET ckt_${family})
    continue()
  endif()
  add_executable(${test} ${source})
  target_link_libraries(${test} PRIVATE $<TARGET_NAME_IF_EXISTS:ckt_gemm>
    $<TARGET_NAME_IF_EXISTS:ckt_conv> $<TARGET_NAME_IF_EXISTS:ckt_attention>
    ckt_elementwise Threads::Threads)
  add_test(NAME ${test} COMMAND ${test})
endforeach()

include(api.cmake)
include(gpu.cmake)
include(simulator.cmake)
