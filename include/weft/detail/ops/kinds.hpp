// Kinds of call that have several spellings.
#pragma once

#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

inline bool is_convolution(Node node) {
  return node && node.op().family == OpFamily::window && node.op().name.starts_with("aten.conv");
}

inline bool is_layer_norm(Node node) { return node.is("aten.layer_norm") || node.is("aten.native_layer_norm"); }

}  // namespace weft::inline v1::detail
