# The extension module of the Python package. pyproject.toml has pip configure this folder, and adds python/weft.
weft_require(dlpack libdlpack-dev)
weft_require(nlohmann_json nlohmann-json3-dev 3.11)
weft_require(Python python3-dev 3.10 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(weft_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  bindings/context.cpp
  bindings/executors.cpp
  bindings/graphs.cpp
  bindings/module.cpp
  bindings/optimizer.cpp
  bindings/runner.cpp)
weft_own_target(weft_python)
set_target_properties(weft_python PROPERTIES OUTPUT_NAME _native UNITY_BUILD ON INSTALL_RPATH "$ORIGIN/lib")
target_include_directories(weft_python PRIVATE ../src)
target_link_libraries(weft_python PRIVATE weft::tool dlpack::dlpack nlohmann_json::nlohmann_json)
# PyTorch brings its own fmt and CUDA runtime into the process, so the module's copies stay private.
target_link_options(weft_python PRIVATE LINKER:--exclude-libs,ALL)
if(TARGET weft::cuda)
  target_compile_definitions(weft_python PRIVATE WEFT_HAS_CUDA)
  target_link_libraries(weft_python PRIVATE weft::cuda)
endif()

# The wheel holds the shared libraries that a system may lack. Python itself needs those that they need in turn.
install(TARGETS weft_python RUNTIME_DEPENDENCY_SET bundled LIBRARY DESTINATION weft)
install(RUNTIME_DEPENDENCY_SET bundled DESTINATION weft/lib
  PRE_INCLUDE_REGEXES "^lib(deflate|fmt|hwy|onnx_proto|protobuf|zip)[.]" PRE_EXCLUDE_REGEXES ".*")
