find_package(dlpack REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

add_executable(weft_tests
  calibrate_test.cpp
  cuda/schedule_test.cpp
  exec/executor_test.cpp
  exec/gemm_test.cpp
  exec/host_kernels_test.cpp
  exec/kernels_test.cpp
  exec/overlap_test.cpp
  exec/routed_gemm_test.cpp
  exec/rows_test.cpp
  exec/running.cpp
  exec/schedule_test.cpp
  exec/thread_pool_test.cpp
  exec/tuned_test.cpp
  exec/verification_test.cpp
  golden/golden_test.cpp
  interop/interop_test.cpp
  io/damage_test.cpp
  io/files_test.cpp
  io/pt2_test.cpp
  io/saving_test.cpp
  ir/graph_test.cpp
  ir/inference_test.cpp
  ir/size_test.cpp
  ir/text_test.cpp
  manual_test.cpp
  pass/chains_test.cpp
  pass/costs_test.cpp
  pass/explain_test.cpp
  pass/host_test.cpp
  pass/legality_test.cpp
  pass/mistakes_test.cpp
  pass/pipeline_test.cpp
  passes/batch_test.cpp
  passes/decomposition_test.cpp
  passes/growth_test.cpp
  passes/reinplace_random_test.cpp
  passes/reinplace_test.cpp
  refreeze_test.cpp
  rewrite/analysis_test.cpp
  rewrite/commit_test.cpp
  rewrite/pattern_test.cpp
  rewrite/planner_test.cpp
  rewrite/random_programs_test.cpp
  support/contract.cpp
  support/parallel_programs.cpp
  support/parallel_steps.cpp
  support/steps/lookups.cpp
  support/steps/norms.cpp
  support/steps/pointwise.cpp
  support/steps/products.cpp
  support/steps/reductions.cpp
  support/steps/views.cpp
  support/steps/windows.cpp
  support/support.cpp
  ../fuzz/random_graph.cpp
  ../fuzz/readers.cpp)
weft_own_target(weft_tests)
# Compiling the tests takes far longer than running them.
target_compile_options(weft_tests PRIVATE -O0)
target_include_directories(weft_tests PRIVATE . ../src)
target_compile_definitions(weft_tests PRIVATE WEFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}" WEFT_CMAKE="${CMAKE_COMMAND}")
target_link_libraries(weft_tests PRIVATE
  weft::weft dlpack::dlpack Eigen3::Eigen GTest::gmock GTest::gtest_main nlohmann_json::nlohmann_json)
# Eigen comes first, as it does in the library.
target_precompile_headers(weft_tests PRIVATE <Eigen/Core> support/support.hpp)

# A program of its own, since it may see only what a host does.
add_executable(weft_release_tests
  release/0.1/exec_test.cpp release/0.1/ir_test.cpp release/0.1/passes_test.cpp release/0.1/stored_test.cpp)
weft_own_target(weft_release_tests)
target_compile_options(weft_release_tests PRIVATE -O0)
target_compile_definitions(weft_release_tests PRIVATE WEFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(weft_release_tests PRIVATE weft::weft dlpack::dlpack Eigen3::Eigen GTest::gmock GTest::gtest_main)
# One file takes the core as headers alone, as a host's library that links only weft::core would. That compiles the whole
# core again, which would show a linter or a sanitizer nothing new.
option(WEFT_TEST_HEADER_ONLY "Compile one of the release's tests against the header-only core" ON)
set_source_files_properties(release/0.1/passes_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(WEFT_TEST_HEADER_ONLY)
  set_source_files_properties(release/0.1/passes_test.cpp PROPERTIES COMPILE_OPTIONS -UWEFT_COMPILED)
endif()
add_test(NAME Release COMMAND weft_release_tests)
add_test(NAME Release.Includes
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" -P "${CMAKE_CURRENT_SOURCE_DIR}/release/includes.cmake")

if(TARGET weft::onnx)
  target_sources(weft_tests PRIVATE io/onnx_test.cpp)
endif()
if(TARGET weft::cuda)
  target_sources(weft_release_tests PRIVATE release/0.1/cuda_test.cpp)
  target_link_libraries(weft_release_tests PRIVATE weft::cuda weft_cuda_runtime)
  target_sources(weft_tests PRIVATE
    cuda/gpu_executor_test.cpp cuda/gpu_experts_test.cpp cuda/gpu_gemm_test.cpp cuda/gpu_launch_test.cpp
    cuda/levels_test.cpp)
  target_link_libraries(weft_tests PRIVATE weft::cuda weft_cuda_runtime)
endif()
if(WEFT_BUILD_TOOLS)
  target_sources(weft_release_tests PRIVATE release/0.1/tool_test.cpp)
  target_link_libraries(weft_release_tests PRIVATE weft::tool)
  target_sources(weft_tests PRIVATE cli/cli_test.cpp)
  target_compile_definitions(weft_tests PRIVATE WEFT_CLI="$<TARGET_FILE:weft_cli>")
  add_dependencies(weft_tests weft_cli)
  target_link_libraries(weft_tests PRIVATE weft::tool)

  add_executable(weft_small_target pytorch/small_target.cpp)
  weft_own_target(weft_small_target)
  target_compile_options(weft_small_target PRIVATE -O0)
  target_link_libraries(weft_small_target PRIVATE weft::tool)
endif()
if(WEFT_BUILD_EXAMPLES)
  add_test(NAME Examples.Demo COMMAND weft_demo "${PROJECT_SOURCE_DIR}/examples/towers.pt2" demo.pt2)
  add_test(NAME Examples.OwnOps COMMAND weft_own_ops)
  add_test(NAME Examples.PlannerOnly COMMAND weft_planner_only)
endif()
if(TARGET npu-opt)
  add_test(NAME Examples.OwnTool
    COMMAND npu-opt opt "${PROJECT_SOURCE_DIR}/examples/decay.weft" -o decay.weft --target npu --verify --explain)
  set_tests_properties(Examples.OwnTool PROPERTIES PASS_REGULAR_EXPRESSION "became npu[.]axpy_.*\nverified: ")
endif()

set(WEFT_TEST_SHARDS 0 CACHE STRING "Runs the tests in this many processes, rather than each in its own")
if(WEFT_TEST_SHARDS)
  foreach(shard RANGE 1 ${WEFT_TEST_SHARDS})
    math(EXPR index "${shard} - 1")
    add_test(NAME Shard${shard} COMMAND weft_tests)
    set_tests_properties(Shard${shard} PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=${WEFT_TEST_SHARDS};GTEST_SHARD_INDEX=${index}")
  endforeach()
else()
  gtest_discover_tests(weft_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
endif()

add_test(NAME Headers.Layering
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" -P "${CMAKE_CURRENT_SOURCE_DIR}/layering.cmake")
# GCC instantiates a precompiled header's templates anew in each use, which makes this too slow with it.
if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  foreach(mode HeaderOnly Compiled)
    add_test(NAME Headers.${mode} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/packaging/headers" ${mode} "${CMAKE_CXX_COMPILER}"
      "-I$<JOIN:$<TARGET_PROPERTY:weft_tests,INCLUDE_DIRECTORIES>,;-I>" COMMAND_EXPAND_LISTS)
    set_tests_properties(Headers.${mode} PROPERTIES COST 1000)  # The longest go first.
  endforeach()
endif()
add_test(NAME Docs.CodeIsCompiled COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" -P "${CMAKE_CURRENT_SOURCE_DIR}/docs.cmake")

option(WEFT_TEST_PACKAGING "Test weft as hosts would build with it" ${WEFT_INSTALL})
if(WEFT_TEST_PACKAGING)
  foreach(way Installed Archive Fetched Subdirectory)
    add_test(NAME Packaging.${way} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/packaging/check" ${way} "${PROJECT_BINARY_DIR}")
    set_tests_properties(Packaging.${way} PROPERTIES ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER}")
  endforeach()
  set_tests_properties(Packaging.Fetched Packaging.Subdirectory PROPERTIES COST 1000)  # The longest go first.
endif()
