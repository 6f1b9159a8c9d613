add_executable(weft_demo demo.cpp)
weft_own_target(weft_demo)
target_link_libraries(weft_demo PRIVATE weft::weft)

# As an LLVM-based host would build it: weft::core alone, without exceptions or RTTI.
add_executable(weft_custom_pass custom_pass.cpp)
weft_own_target(weft_custom_pass)
target_compile_options(weft_custom_pass PRIVATE -fno-exceptions -fno-rtti)
target_link_libraries(weft_custom_pass PRIVATE weft::core)
