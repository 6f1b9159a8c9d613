// Takes the weights out of a model that has been parsed, which leaves its skeleton.
#pragma once

#include <filesystem>
#include <unordered_map>

#include "io/onnx/tensors.hpp"
#include "weft/ir/graph_data.hpp"

namespace weft::inline v1::detail::onnx {

/// An initializer or the result of a Constant node, as an input of the graph.
struct Weight {
  TensorMeta meta;
  Input input;
};

struct Weights {
  std::unordered_map<std::string, Weight> by_name;
  /// The data of the other detached tensors, such as those of subgraphs.
  Detached attachments;
  /// The files of external data that were read.
  Names files;
};

/// Detaches the larger tensors of `model`, which was loaded from `path`. With `all_replaceable`, every initializer is
/// treated as one that is also an input.
Result<Weights> take_weights(proto::ModelProto& model, const std::filesystem::path& path, bool all_replaceable);

}  // namespace weft::inline v1::detail::onnx
