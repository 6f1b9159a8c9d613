weft_require(Eigen3 libeigen3-dev NO_MODULE)
weft_require(hwy libhwy-dev)
weft_require(Libdeflate libdeflate-dev)
weft_require(Libzip libzip-dev)
weft_require(nlohmann_json nlohmann-json3-dev 3.11)
find_package(Threads REQUIRED)

# Most of a source's compile time goes to weft's headers, so sources are joined unless a host says otherwise.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
if(NOT DEFINED CMAKE_UNITY_BUILD_BATCH_SIZE)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 20)  # As in the presets, so that hosts compile the batches that are tested.
endif()

# Whatever the host's own settings: exceptions from the JSON library and from running out of memory are caught in here.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fexceptions>)
set(CMAKE_CXX_VISIBILITY_PRESET default)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

set(kernel_sources exec/cpu/gemm.cpp exec/cpu/row_simd.cpp exec/cpu/rows.cpp exec/cpu/simd.cpp exec/cpu/thread_pool.cpp)
add_library(weft
  ${kernel_sources}
  calibration/calibrate.cpp
  calibration/fit.cpp
  calibration/probes.cpp
  core/core.cpp
  exec/cpu/processors.cpp
  exec/dispatch/cpu_backend.cpp
  exec/dispatch/dispatch.cpp
  exec/dispatch/host_kernels.cpp
  exec/evaluator.cpp
  exec/executor.cpp
  exec/kernel/kernel.cpp
  exec/kernel/lookups.cpp
  exec/kernel/members.cpp
  exec/kernel/moves.cpp
  exec/kernel/view.cpp
  exec/plan/arena.cpp
  exec/plan/decomposed_call.cpp
  exec/plan/join_places.cpp
  exec/plan/plan.cpp
  exec/plan/planner.cpp
  exec/plan/python_numbers.cpp
  exec/profile.cpp
  exec/reference/bags.cpp
  exec/reference/contractions.cpp
  exec/reference/convolution.cpp
  exec/reference/copies.cpp
  exec/reference/elements.cpp
  exec/reference/indexing.cpp
  exec/reference/layers.cpp
  exec/reference/norms.cpp
  exec/reference/pointwise.cpp
  exec/reference/pointwise_call.cpp
  exec/reference/pooling.cpp
  exec/reference/products.cpp
  exec/reference/quantized.cpp
  exec/reference/rearrangements.cpp
  exec/reference/reductions.cpp
  exec/reference/reference.cpp
  exec/reference/resampling.cpp
  exec/reference/scale.cpp
  exec/reference/sorting.cpp
  exec/schedule/chains.cpp
  exec/schedule/schedule.cpp
  exec/schedule/stage.cpp
  exec/schedule/task_graph.cpp
  exec/tensor.cpp
  exec/tuned/attention.cpp
  exec/tuned/bags.cpp
  exec/tuned/contractions.cpp
  exec/tuned/convolution.cpp
  exec/tuned/depthwise.cpp
  exec/tuned/lookups.cpp
  exec/tuned/lowering.cpp
  exec/tuned/moves.cpp
  exec/tuned/norms.cpp
  exec/tuned/pointwise.cpp
  exec/tuned/products.cpp
  exec/tuned/reductions.cpp
  exec/tuned/tuned.cpp
  io/config.cpp
  io/file.cpp
  io/json.cpp
  io/model.cpp
  io/pt2/archive.cpp
  io/pt2/custom_metadata.cpp
  io/pt2/encoding.cpp
  io/pt2/graph_reader.cpp
  io/pt2/graph_writer.cpp
  io/pt2/locations.cpp
  io/pt2/module_stacks.cpp
  io/pt2/read.cpp
  io/pt2/stale_views.cpp
  io/pt2/sympy.cpp
  io/pt2/write.cpp
  io/safetensors.cpp
  io/text.cpp
  io/text_model.cpp
  io/views.cpp
  io/zip.cpp
  optimize.cpp
  refreeze/checkpoint.cpp
  refreeze/outcomes.cpp
  refreeze/packing.cpp
  refreeze/recipe.cpp
  refreeze/run.cpp
  verify/autograd.cpp
  verify/copier.cpp
  verify/observation.cpp
  verify/region.cpp
  verify/reproducer.cpp
  verify/samples.cpp
  verify/trial.cpp
  verify/verification.cpp
  verify/whole.cpp)
add_library(weft::weft ALIAS weft)
weft_own_target(weft)
target_compile_options(weft PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)
# A host may call weft from the initialiser of a global, before any of weft's own would have run.
target_compile_options(weft PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wglobal-constructors>)
target_include_directories(weft PRIVATE .)
target_compile_definitions(weft PUBLIC WEFT_COMPILED)
target_link_libraries(weft
  PUBLIC weft::core
  PRIVATE hwy::hwy Libdeflate::Libdeflate Libzip::Libzip Threads::Threads
          $<BUILD_INTERFACE:Eigen3::Eigen> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
# Eigen comes first: in an unoptimised GCC build, a pragma in a precompiled fmt breaks intrinsics that are read later.
target_precompile_headers(weft PRIVATE <Eigen/Core> <weft/ir/graph.hpp> <filesystem>)
# Highway compiles these once for each instruction set, and they need nothing of the IR.
set_source_files_properties(${kernel_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
# This file takes longest, and it alone includes the passes, so it is compiled on its own.
if(NOT CMAKE_UNITY_BUILD_BATCH_SIZE EQUAL 0)
  set_source_files_properties(core/core.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()

add_subdirectory(io/onnx)

if(weft_has_toolkit)
  add_subdirectory(exec/cuda)
endif()

if(WEFT_BUILD_TOOLS)
  weft_require(CLI11 libcli11-dev)
  add_library(weft_tool STATIC cli/cuda_runner.cpp cli/fatal_handlers.cpp cli/inspect.cpp cli/ops.cpp cli/opt.cpp
    cli/progress.cpp cli/run.cpp cli/tool.cpp)
  add_library(weft::tool ALIAS weft_tool)
  weft_own_target(weft_tool)
  target_include_directories(weft_tool PRIVATE .)
  target_link_libraries(weft_tool PUBLIC weft::weft PRIVATE $<BUILD_INTERFACE:CLI11::CLI11> Threads::Threads
    $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
  if(TARGET weft::cuda)
    target_compile_definitions(weft_tool PRIVATE WEFT_HAS_CUDA)
    target_link_libraries(weft_tool PRIVATE weft::cuda $<BUILD_INTERFACE:weft_cuda_runtime>)
  endif()

  add_executable(weft_cli cli/main.cpp)
  weft_own_target(weft_cli)
  set_target_properties(weft_cli PROPERTIES OUTPUT_NAME weft)
  target_link_libraries(weft_cli PRIVATE weft::tool)
endif()
