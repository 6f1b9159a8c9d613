// Recognises the nodes by which a back end finds the layers that it can run in integers.
#pragma once

#include "weft/detail/passes/helpers/common.hpp"

namespace weft::inline v1::passes::detail {

/// Returns whether `node` quantises or dequantises. PT2E gives each layer its own such nodes, and a back end matches
/// them together with the layer.
inline bool is_quantization(Node node) { return node.has_role(OpRole::quantize) || node.has_role(OpRole::dequantize); }

/// Returns the value of which `value` is a view, looking through at most `max_view_steps` views.
inline Value before_views(Value value) {
  return walk_back(value, [](Value each) { return each.producer().op().family == OpFamily::view; });
}

/// Returns whether `value` is the result of a dequantise node, or a view of such a result.
inline bool is_dequantized(Value value) { return is_quantization(before_views(value).producer()); }

}  // namespace weft::inline v1::passes::detail
