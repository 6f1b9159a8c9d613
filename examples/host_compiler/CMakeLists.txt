# A project of its own. It takes an installed weft if there is one, and else the checkout that it lies in.
cmake_minimum_required(VERSION 3.25)
project(host_compiler LANGUAGES CXX)

if(NOT TARGET weft::weft)
  find_package(weft QUIET COMPONENTS weft)
endif()
if(NOT TARGET weft::weft)
  set(WEFT_BUILD_CUDA OFF CACHE BOOL "This host has no use for weft's GPU executor")
  add_subdirectory(../.. weft)
endif()

add_executable(host_compiler bridge.cpp main.cpp optimizer.cpp)
# As an LLVM-based compiler would be built.
target_compile_options(host_compiler PRIVATE -fno-exceptions -fno-rtti)
target_link_libraries(host_compiler PRIVATE weft::weft)
