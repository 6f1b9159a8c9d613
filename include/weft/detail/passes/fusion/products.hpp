// Helpers that are shared by the passes that fuse, or fold into, matrix products and convolutions.
#pragma once

#include "weft/detail/passes/helpers/common.hpp"

namespace weft::inline v1::passes::detail {

/// Returns whether `node` is an `mm` or an `addmm`, the ops with which core ATen expresses a linear.
inline bool is_core_product(Node node) { return node.is("aten.mm") || node.is("aten.addmm"); }

/// The descriptions of several nodes, each of which must be a matrix product.
class MatrixProducts : public std::vector<MatrixProduct> {
 public:
  explicit MatrixProducts(std::span<const Node> nodes) {
    reserve(nodes.size());
    for (const Node node : nodes) push_back(*matrix_product(node));
  }

  /// Returns one field of every product.
  Values all(Value MatrixProduct::* part) const {
    Values values;
    values.reserve(size());
    for (const MatrixProduct& product : *this) values.push_back(product.*part);
    return values;
  }

  /// Returns whether every product has its matrix in the form [n, k]. Joining the matrices in that form then saves one
  /// view for each product, and a transposing copy.
  bool all_have_weights() const {
    return std::ranges::all_of(*this, [](const MatrixProduct& product) { return static_cast<bool>(product.weight); });
  }

  /// Returns the matrix of every product in the form [k, n].
  Values as_rights(Rewrite& rw) const {
    Values values;
    for (const MatrixProduct& product : *this) values.push_back(product.as_right(rw));
    return values;
  }

  /// Returns the matrices of all products, in the form [n, k], concatenated along `dim`.
  Value joined_weight(Rewrite& rw, std::int64_t dim) const {
    if (all_have_weights()) return rw.cat(all(&MatrixProduct::weight), dim);
    return rw.transpose(rw.cat(as_rights(rw), 1 - dim), 0, 1);
  }
};

}  // namespace weft::inline v1::passes::detail
