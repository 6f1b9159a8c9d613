# weft uses the ONNX that the host has, so that a program never holds two copies of its messages. The schema may be older
# than the models, since protobuf keeps the fields that it does not know.
if(WEFT_BUILD_ONNX AND NOT TARGET onnx_proto AND NOT TARGET ONNX::onnx_proto)
  find_package(Protobuf QUIET GLOBAL)
  if(Protobuf_FOUND)
    find_package(ONNX QUIET CONFIG GLOBAL)
  endif()
endif()
set(schema "")
foreach(candidate onnx_proto ONNX::onnx_proto)
  if(WEFT_BUILD_ONNX AND TARGET ${candidate})
    set(schema ${candidate})
  endif()
endforeach()
if(NOT schema)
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
  layers.cpp
  mapped.cpp
  origins.cpp
  protos.cpp
  reader.cpp
  scope.cpp
  tensors.cpp
  weights.cpp
  writer.cpp)
weft_own_target(weft_onnx_objects)
target_include_directories(weft_onnx_objects PRIVATE ../..)
target_compile_definitions(weft_onnx_objects PRIVATE WEFT_COMPILED)
target_link_libraries(weft_onnx_objects PRIVATE weft::core ${schema} Eigen3::Eigen Libdeflate::Libdeflate)
target_sources(weft PRIVATE $<TARGET_OBJECTS:weft_onnx_objects>)
target_link_libraries(weft PRIVATE $<LINK_ONLY:${schema}>)

# The functions are part of weft::weft. This target exists only if they work.
add_library(weft_onnx INTERFACE)
add_library(weft::onnx ALIAS weft_onnx)
target_link_libraries(weft_onnx INTERFACE weft::weft)
