# Makes the target weft::onnx_schema for ONNX's protobuf messages, if they are installed. A host's own ONNX is preferred,
# so that a program never holds two copies. The schema may be older than the models, since protobuf keeps the fields that
# it does not know.
if(NOT TARGET onnx_proto AND NOT TARGET ONNX::onnx_proto)
  find_package(Protobuf QUIET)
  if(Protobuf_FOUND)
    find_package(ONNX QUIET CONFIG)
  endif()
endif()
foreach(weft_schema onnx_proto ONNX::onnx_proto)
  if(TARGET ${weft_schema} AND NOT TARGET weft::onnx_schema)
    add_library(weft::onnx_schema INTERFACE IMPORTED GLOBAL)
    target_link_libraries(weft::onnx_schema INTERFACE ${weft_schema})
  endif()
endforeach()
