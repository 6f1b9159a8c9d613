// Makes a model of a draft: drops what nothing reads, gives the outputs their names, and restores the order.
#pragma once

#include "io/onnx/emitter.hpp"

namespace weft::inline v1::detail::onnx {

/// The name that an output must have, and the tensor that holds it.
struct NamedOutput {
  std::string name, tensor;
};

/// Replaces the nodes, initializers and declared types of `model`, which is the skeleton, with what the outputs need of
/// the emitter's draft. The skeleton's initializers that are named in the draft's `kept` stay too.
Status assemble(proto::GraphProto& model, Emitter& emit, const std::vector<NamedOutput>& outputs);

}  // namespace weft::inline v1::detail::onnx
