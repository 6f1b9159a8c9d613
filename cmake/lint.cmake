# For clang-tidy, which spends most of its time on weft's headers: all small programs as one translation unit.
file(GLOB_RECURSE programs examples/*.cpp tests/packaging/*.cpp)
add_library(weft_programs OBJECT ${programs} bench/pass_bench.cpp fuzz/libfuzzer.cpp fuzz/pipelines.cpp src/cli/main.cpp)
weft_own_target(weft_programs)
set_target_properties(weft_programs PROPERTIES UNITY_BUILD_UNIQUE_ID WEFT_SOURCE_ID)
target_compile_definitions(weft_programs PRIVATE main=WEFT_SOURCE_ID WEFT_READER=pt2 WEFT_MUTATES_ARCHIVES)
target_link_libraries(weft_programs PRIVATE weft::weft)
set_target_properties(weft_pass_bench weft_fuzz_pipelines weft_cli PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
