add_executable(weft_fuzz_pipelines pipelines.cpp random_graph.cpp)
weft_own_target(weft_fuzz_pipelines)
target_link_libraries(weft_fuzz_pipelines PRIVATE weft::weft)
add_test(NAME Fuzz.Pipelines COMMAND weft_fuzz_pipelines 0 300)
