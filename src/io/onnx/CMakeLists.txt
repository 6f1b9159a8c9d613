if(WEFT_BUILD_ONNX)
  include("${PROJECT_SOURCE_DIR}/cmake/onnx_schema.cmake")
endif()
if(NOT WEFT_BUILD_ONNX OR NOT TARGET weft::onnx_schema)
  message(STATUS "weft is built without ONNX, which needs the packages libonnx-dev and libprotobuf-dev")
  target_sources(weft PRIVATE absent.cpp)
  return()
endif()

add_library(weft_onnx_objects OBJECT
  assembly.cpp
  carried.cpp
  emitter.cpp
  external_data.cpp
  followed.cpp
  forms.cpp
  import.cpp
  interface.cpp
  layers.cpp
  mapped.cpp
  origins.cpp
  protos.cpp
  reader.cpp
  scope.cpp
  skeleton.cpp
  tensors.cpp
  weights.cpp
  writer.cpp)
weft_own_target(weft_onnx_objects)
target_include_directories(weft_onnx_objects PRIVATE ../..)
target_compile_definitions(weft_onnx_objects PRIVATE WEFT_COMPILED)
target_link_libraries(weft_onnx_objects PRIVATE weft::core weft::onnx_schema Eigen3::Eigen Libdeflate::Libdeflate)
target_sources(weft PRIVATE $<TARGET_OBJECTS:weft_onnx_objects>)
target_link_libraries(weft PRIVATE $<LINK_ONLY:weft::onnx_schema>)

# The functions are part of weft::weft. This target exists only if they work.
add_library(weft_onnx INTERFACE)
add_library(weft::onnx ALIAS weft_onnx)
target_link_libraries(weft_onnx INTERFACE weft::weft)
