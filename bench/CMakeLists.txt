find_package(benchmark REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)

add_executable(weft_gemm_bench eigen_loop.cpp gemm_bench.cpp)
weft_own_target(weft_gemm_bench)
target_link_libraries(weft_gemm_bench PRIVATE weft::weft benchmark::benchmark Eigen3::Eigen)
# Only the peer is built for this processor. weft's kernels are the portable ones.
set_source_files_properties(eigen_loop.cpp PROPERTIES COMPILE_OPTIONS "-O3;-march=native")

add_executable(weft_pass_bench pass_bench.cpp)
weft_own_target(weft_pass_bench)
target_link_libraries(weft_pass_bench PRIVATE weft::weft benchmark::benchmark)
