find_package(benchmark REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)

add_executable(weft_gemm_bench gemm_bench.cpp peers/native.cpp)
weft_own_target(weft_gemm_bench)
target_link_libraries(weft_gemm_bench PRIVATE weft::weft Eigen3::Eigen)
# Only the peer is built for this processor. weft's kernels are the portable ones.
set_source_files_properties(peers/native.cpp PROPERTIES COMPILE_OPTIONS "-O3;-march=native")

# The other peers take part if they are installed, and a program that uses `symbol` links. Old versions lack the symbol.
include(CheckCXXSymbolExists)
function(weft_add_peer name header library symbol)
  string(TOUPPER ${name} upper)
  find_path(WEFT_${upper}_INCLUDE_DIR ${header} PATH_SUFFIXES openblas mkl)
  find_library(WEFT_${upper}_LIBRARY ${library})
  if(WEFT_${upper}_INCLUDE_DIR AND WEFT_${upper}_LIBRARY)
    set(CMAKE_REQUIRED_INCLUDES ${WEFT_${upper}_INCLUDE_DIR})
    set(CMAKE_REQUIRED_LIBRARIES ${WEFT_${upper}_LIBRARY})
    check_cxx_symbol_exists(${symbol} ${header} WEFT_${upper}_IS_USABLE)
  endif()
  if(WEFT_${upper}_IS_USABLE)
    target_link_libraries(weft_gemm_bench PRIVATE ${WEFT_${upper}_LIBRARY})
  elseif(NOT WEFT_LINT OR NOT WEFT_${upper}_INCLUDE_DIR)  # clang-tidy needs only the header.
    return()
  endif()
  target_sources(weft_gemm_bench PRIVATE peers/${name}.cpp)
  target_include_directories(weft_gemm_bench SYSTEM PRIVATE ${WEFT_${upper}_INCLUDE_DIR})
  target_compile_definitions(weft_gemm_bench PRIVATE WEFT_HAS_${upper})
endfunction()
# OpenBLAS is linked first, because MKL has the same CBLAS names.
weft_add_peer(openblas cblas.h openblas openblas_get_config)
weft_add_peer(onednn dnnl.h dnnl dnnl_matmul_primitive_desc_create)
weft_add_peer(mkl mkl_blas.h mkl_rt sgemm_pack_get_size)
weft_add_peer(libxsmm libxsmm.h xsmm libxsmm_dispatch_gemm)

add_executable(weft_calibrate calibrate.cpp)
weft_own_target(weft_calibrate)
target_include_directories(weft_calibrate PRIVATE ../src)
target_link_libraries(weft_calibrate PRIVATE weft::weft)

add_executable(weft_pass_bench pass_bench.cpp)
weft_own_target(weft_pass_bench)
target_link_libraries(weft_pass_bench PRIVATE weft::weft benchmark::benchmark)

add_executable(weft_scaling_bench scaling_bench.cpp)
weft_own_target(weft_scaling_bench)
target_link_libraries(weft_scaling_bench PRIVATE weft::weft)

if(TARGET weft::cuda)
  add_executable(weft_cuda_fit cuda/fit.cpp)
  weft_own_target(weft_cuda_fit)
  target_include_directories(weft_cuda_fit PRIVATE ../src)
  target_link_libraries(weft_cuda_fit PRIVATE weft::weft)

  # bench/experts.py loads this library from the folder of the programs.
  add_library(weft_cuda_experts MODULE cuda/experts.cpp)
  weft_own_target(weft_cuda_experts)
  set_target_properties(weft_cuda_experts PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  target_link_libraries(weft_cuda_experts PRIVATE weft::cuda)

  find_library(WEFT_CUBLAS cublas HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
  if(WEFT_CUBLAS)
    add_executable(weft_cuda_bench cuda/gemm_bench.cpp)
    weft_own_target(weft_cuda_bench)
    target_include_directories(weft_cuda_bench PRIVATE ../src)
    target_link_libraries(weft_cuda_bench PRIVATE weft::cuda weft_cuda_runtime "${WEFT_CUBLAS}")
  endif()
endif()
