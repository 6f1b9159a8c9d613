// What a graph keeps of a functional archive, in which no op writes. Such an archive threads an empty tensor, the
// token, through the ops that have effects. It is the graph's first input and output, but no caller gives or gets it.
#pragma once

#include "weft/ir/handles.hpp"

namespace weft::inline v1::detail {

/// In the metadata of each graph and subgraph that was read from one.
inline constexpr std::string_view functional_mark = "weft.functional";

/// `metadata` is that of an input or an output.
inline bool is_effect_token(const Metadata& metadata) {
  const auto spec = metadata.find("pt2.spec");
  return spec != metadata.end() && spec->second.starts_with("{\"token\"");
}

}  // namespace weft::inline v1::detail
