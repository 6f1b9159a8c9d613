find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

add_executable(weft_tests
  cuda/schedule_test.cpp
  exec/executor_test.cpp
  exec/gemm_test.cpp
  exec/kernels_test.cpp
  exec/rows_test.cpp
  exec/running.cpp
  exec/thread_pool_test.cpp
  golden/golden_test.cpp
  io/files_test.cpp
  io/pt2_test.cpp
  ir/graph_test.cpp
  ir/inference_test.cpp
  ir/size_test.cpp
  ir/text_test.cpp
  pass/chains_test.cpp
  pass/pipeline_test.cpp
  passes/reinplace_random_test.cpp
  passes/reinplace_test.cpp
  rewrite/analysis_test.cpp
  rewrite/commit_test.cpp
  rewrite/planner_test.cpp
  rewrite/random_programs_test.cpp
  support/contract.cpp
  support/contract_test.cpp
  support/support.cpp)
weft_own_target(weft_tests)
# Compiling the tests takes far longer than running them.
target_compile_options(weft_tests PRIVATE -O0)
target_include_directories(weft_tests PRIVATE . ../src)
target_compile_definitions(weft_tests PRIVATE WEFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}" WEFT_CMAKE="${CMAKE_COMMAND}")
target_link_libraries(weft_tests PRIVATE weft::weft GTest::gmock GTest::gtest_main nlohmann_json::nlohmann_json)
target_precompile_headers(weft_tests PRIVATE support/support.hpp)

if(TARGET weft::cuda)
  target_sources(weft_tests PRIVATE cuda/gpu_executor_test.cpp cuda/gpu_gemm_test.cpp)
  target_link_libraries(weft_tests PRIVATE weft::cuda weft_cuda_runtime)
endif()
if(WEFT_BUILD_TOOLS)
  target_sources(weft_tests PRIVATE cli/cli_test.cpp)
  target_compile_definitions(weft_tests PRIVATE WEFT_CLI="$<TARGET_FILE:weft_cli>")
  add_dependencies(weft_tests weft_cli)
  target_link_libraries(weft_tests PRIVATE weft::tool)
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
gtest_discover_tests(weft_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)

add_test(NAME Headers.Layering
  COMMAND "${CMAKE_COMMAND}" "-DINCLUDE_DIR=${PROJECT_SOURCE_DIR}/include" -P "${CMAKE_CURRENT_SOURCE_DIR}/layering.cmake")
