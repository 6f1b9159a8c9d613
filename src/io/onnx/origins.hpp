// Links the nodes and inputs of a graph to the skeleton, so that the writer can copy what no rewrite has touched.
//
// An ONNX node is mapped to a tree of calls, whose leaves are values with ONNX names. The root's metadata holds the
// index of the ONNX node, the names of the leaves, and a fingerprint of the calls. A rewrite makes new nodes, which
// have no origin. Any other edit, such as one made in a `.weft` text, changes the fingerprint. A leaf may be replaced
// freely.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail::onnx {

/// The key of the metadata that holds an origin. For an output, the origin is just its name.
inline constexpr const char* origin_key = "weft.onnx";

struct Origin {
  /// The index of the node in the skeleton.
  int node;
  /// The ONNX name of each leaf, and the value that now stands there.
  std::vector<std::pair<std::string, Value>> leaves{};
};

/// Records that `root` computes the skeleton's node with this `index`. The values that have names are the leaves.
void set_origin(Graph& graph, Node root, int index);
/// Returns the origin of `root`, unless it has none or has been changed.
std::optional<Origin> origin_of(Node root);

/// Records that `input` stands for the ONNX value of the same name.
void set_origin(Graph& graph, Value input);
/// Returns the ONNX name of `input`, unless it has none or its type has been changed. A small constant must also have
/// its original data, which the skeleton holds too.
std::optional<std::string> origin_of(Value input);

}  // namespace weft::inline v1::detail::onnx
