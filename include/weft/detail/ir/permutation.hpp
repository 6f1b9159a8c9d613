// Reads any transpose or permute as one list of dimensions.
#pragma once

#include "weft/ir/graph.hpp"
#include "weft/ir/layout.hpp"

namespace weft::inline v1::detail {

inline bool is_permutation(Node node) { return node.has_role(OpRole::permute) || node.has_role(OpRole::transpose); }

/// Returns, for each dimension of the result of a permutation, the dimension of the operand that it is.
inline pass_helpers::Dims permuted_dims(Node node) {
  const std::int64_t rank = node.result().rank();
  pass_helpers::Dims order = pass_helpers::all_dims(node.result().meta());
  if (const Arg dims = node.arg("dims"); !dims.is_none()) {
    for (std::int64_t& dim : order) dim = dims.items()[dim].value_or(dim);
  } else if (node.has_role(OpRole::permute)) {
    std::ranges::reverse(order);
  } else if (rank > 1) {
    std::swap(order[node.arg("dim0").value_or(rank - 2)], order[node.arg("dim1").value_or(rank - 1)]);
  }
  return order;
}

}  // namespace weft::inline v1::detail
