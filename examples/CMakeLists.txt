# The C++ examples, under Composable Kernel's names. Each is also a test.
add_compile_options(${CKT_WARNINGS})
add_custom_target(dispatcher_examples)

# With a gfx target among theirs, they can run in the simulator where there is no GPU.
set(example_targets ${CKT_BUILT_TARGETS})
if(NOT example_targets MATCHES gfx)
  list(APPEND example_targets gfx942)
endif()

function(ckt_add_example family name source)
  if(NOT TARGET ckt_${family})
    return()
  endif()
  add_executable(${name} ${source})
  # They spend their time in the library, and would take twice as long to compile.
  target_compile_options(${name} PRIVATE -O0)
  ckt_declare_kernels(${name} TARGETS ${example_targets})
  add_dependencies(dispatcher_examples ${name})
  add_test(NAME ${name} COMMAND ${name} ${ARGN})
endfunction()

ckt_add_example(gemm gemm_01_basic gemm/cpp/01_basic_gemm.cpp)
ckt_add_example(gemm gemm_02_multi_size gemm/cpp/02_multi_size.cpp)
ckt_add_example(gemm gemm_03_benchmark_validation gemm/cpp/03_benchmark_validation.cpp)
ckt_add_example(gemm gemm_04_heuristics gemm/cpp/04_heuristics.cpp)
ckt_add_example(gemm gemm_05_json_export gemm/cpp/05_json_export.cpp)
ckt_add_example(gemm gemm_06_multi_registry gemm/cpp/06_multi_registry.cpp)
ckt_add_example(gemm tile_example_streamk_gemm_basic gemm/cpp/streamk_gemm_basic.cpp
  -warmup=1 -repeat=2 -flush_cache=false)

ckt_add_example(conv grouped_conv_01_basic grouped_conv/cpp/01_basic_grouped_conv.cpp)
ckt_add_example(conv grouped_conv_02_all_dirs grouped_conv/cpp/02_all_directions.cpp)
ckt_add_example(conv grouped_conv_03_bench_val grouped_conv/cpp/03_benchmark_validation.cpp)
ckt_add_example(conv grouped_conv_04_registry_json grouped_conv/cpp/04_registry_json.cpp)

ckt_add_example(attention fmha_01_basic fmha/cpp/01_basic_fmha.cpp)
ckt_add_example(attention fmha_03_kvcache fmha/cpp/03_kvcache_fmha.cpp)
ckt_add_example(attention fmha_04_bwd fmha/cpp/04_bwd_fmha.cpp)
ckt_add_example(attention fmha_13_feature_coverage fmha/cpp/13_feature_coverage_fmha.cpp)
ckt_add_example(attention fmha_23_multi_registry fmha/cpp/23_multi_registry_fmha.cpp)

if(TARGET tile_example_streamk_gemm_basic)
  function(ckt_test_streamk name expected)
    add_test(NAME streamk_${name} COMMAND tile_example_streamk_gemm_basic
      -m 100 -n=72 --k 2048 -warmup 1 -repeat 2 ${ARGN})
    set_tests_properties(streamk_${name} PROPERTIES PASS_REGULAR_EXPRESSION ${expected})
  endfunction()
  list(FILTER example_targets INCLUDE REGEX gfx)
  list(GET example_targets 0 simulated)
  ckt_test_streamk(strided_tree "bf16 crc.*stream_k:tree:persistent.*PASS" --device sim:${simulated}
    -prec bf16 -a_layout C -b_layout R -c_layout C -stride_a 104 -stride_b 80 -stride_c 101
    -reduction_strategy tree -persistent_dp 1 -init 1)
  ckt_test_streamk(verified_on_device "\"valid\": true, \"verified_on\": \"device\""
    --device sim:${simulated} -prec fp8 -reduction_strategy linear -v 2 --json)
  ckt_test_streamk(ones "bf8.*2048 for 2048" -prec bf8 -init 2 -timer cpu --verify 1)
  ckt_test_streamk(short_stride "stride_a is 100, but must be 0 or at least 2048" -stride_a 100)
  ckt_test_streamk(unknown_flag "unknown flag -split" -split 2)
endif()
