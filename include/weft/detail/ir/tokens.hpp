// Recognises the traces that a functional archive leaves in a graph. In a functional archive no op writes. Instead, the
// archive threads an empty tensor, the token, through the ops that have effects. The token is the graph's first input
// and first output, but no caller passes or receives it.
#pragma once

#include "weft/ir/handles.hpp"

namespace weft::inline v1::detail {

/// The metadata key of each graph and subgraph that was read from a functional archive.
inline constexpr std::string_view functional_mark = "weft.functional";

/// Whether the input or output that has this metadata is a token.
inline bool is_effect_token(const Metadata& metadata) {
  const auto spec = metadata.find("pt2.spec");
  return spec != metadata.end() && spec->second.starts_with("{\"token\"");
}

}  // namespace weft::inline v1::detail
