function(weft_add_example name source library)
  add_executable(${name} ${source})
  weft_own_target(${name})
  # They take far longer to compile than to run, and the library does their work.
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${library})
endfunction()

weft_add_example(weft_demo demo.cpp weft::weft)
weft_add_example(weft_own_ops own_ops.cpp weft::core)
weft_add_example(weft_planner_only planner_only.cpp weft::core)
# With headers alone, this example compiles all of the core, and optimising that would take minutes.
target_compile_options(weft_own_ops PRIVATE -fno-exceptions -fno-rtti -O0)
if(TARGET weft::tool)
  weft_add_example(npu-opt own_tool.cpp weft::tool)
endif()
# freeze.cpp and host_compiler/ are built by the tests of packaging, as a host would build them.
