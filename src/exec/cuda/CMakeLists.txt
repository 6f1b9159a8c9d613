# CMake before 3.25.2 does not know that nvcc has C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

# Each architecture from Ampere on gets machine code, and Hopper's uses its own instructions. The PTX for Ampere is
# always kept, for any other GPU to compile.
set(weft_architectures ${CMAKE_CUDA_ARCHITECTURES})
if(CMAKE_CUDA_ARCHITECTURES MATCHES "^(all|all-major|native)$")
  string(MAKE_C_IDENTIFIER ${CMAKE_CUDA_ARCHITECTURES} weft_keyword)
  string(TOUPPER ${weft_keyword} weft_keyword)
  set(weft_architectures ${CMAKE_CUDA_ARCHITECTURES_${weft_keyword}})
endif()
list(FILTER weft_architectures INCLUDE REGEX "^([89][0-9]|[1-9][0-9][0-9])[af]?(-real)?$")
list(TRANSFORM weft_architectures REPLACE "-real$" "")
list(TRANSFORM weft_architectures REPLACE "^90$" "90a")
# If the variable is not given, it holds the compiler's default, which is older than Ampere.
if(NOT weft_architectures)
  set(weft_architectures 80 90a)
endif()
list(REMOVE_DUPLICATES weft_architectures)
list(TRANSFORM weft_architectures REPLACE "^(.+)$" "-gencode=arch=compute_\\1,code=sm_\\1" OUTPUT_VARIABLE weft_gencodes)

# Only the kernels are CUDA code.
add_library(weft_cuda_kernels OBJECT
  kernels/chain.cu
  kernels/direct_gemm.cu
  kernels/dot_gemm.cu
  kernels/float_gemm.cu
  kernels/gated_gemm.cu
  kernels/hopper_gemm.cu
  kernels/mma_gemm.cu
  kernels/panel_gemm.cu
  kernels/routing.cu)
set_target_properties(weft_cuda_kernels PROPERTIES CUDA_STANDARD 20 CUDA_ARCHITECTURES OFF UNITY_BUILD OFF)
target_include_directories(weft_cuda_kernels PRIVATE ../.. "${PROJECT_SOURCE_DIR}/include")
target_compile_options(weft_cuda_kernels PRIVATE
  --expt-relaxed-constexpr
  ${weft_gencodes} -gencode=arch=compute_80,code=compute_80
  $<$<BOOL:${WEFT_WARNINGS_AS_ERRORS}>:-Werror=all-warnings>)

# CUDA's runtime is linked statically, and loads the driver only on the first call into the runtime.
find_library(WEFT_CUDART cudart_static HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
add_library(weft_cuda_runtime INTERFACE)
target_include_directories(weft_cuda_runtime SYSTEM INTERFACE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(weft_cuda_runtime INTERFACE "${WEFT_CUDART}" Threads::Threads ${CMAKE_DL_LIBS} rt)

add_library(weft_cuda STATIC autotune.cpp backend.cpp chain_launch.cpp chain_time.cpp cublas.cpp executor.cpp
  experts.cpp faults.cpp gemm.cpp hopper_launch.cpp launcher.cpp levels.cpp loops.cpp lowering.cpp product_time.cpp
  program.cpp relocatable_plan.cpp routed_lowering.cpp routed_products.cpp runtime.cpp
  $<TARGET_OBJECTS:weft_cuda_kernels>)
add_library(weft::cuda ALIAS weft_cuda)
weft_own_target(weft_cuda)
set_target_properties(weft_cuda PROPERTIES LINKER_LANGUAGE CXX)
target_include_directories(weft_cuda PRIVATE ../..)
target_link_libraries(weft_cuda PUBLIC weft::weft
  PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen> $<BUILD_INTERFACE:weft_cuda_runtime> $<INSTALL_INTERFACE:weft::cudart>)
