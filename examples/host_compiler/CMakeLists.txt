# A project of its own. It takes an installed weft if there is one, and else the checkout that it lies in.
cmake_minimum_required(VERSION 3.25)
project(host_compiler LANGUAGES CXX)

if(NOT TARGET weft::core)
  find_package(weft QUIET COMPONENTS core)
endif()
if(NOT TARGET weft::core)
  set(WEFT_BUILD_LIBRARY OFF CACHE BOOL "Only the headers, which need only fmt")
  add_subdirectory(../.. weft)
endif()

add_executable(host_compiler bridge.cpp main.cpp)
# As an LLVM-based compiler would be built.
target_compile_options(host_compiler PRIVATE -fno-exceptions -fno-rtti)
target_link_libraries(host_compiler PRIVATE weft::core)
