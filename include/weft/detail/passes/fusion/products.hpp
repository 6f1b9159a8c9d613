// What the passes that fuse several matrix products share.
#pragma once

#include "weft/detail/passes/helpers/common.hpp"

namespace weft::inline v1::passes::detail {

/// As core ATen spells a linear.
inline bool is_core_product(Node node) { return node.is("aten.mm") || node.is("aten.addmm"); }

/// The axis of a convolution's weight along which its output channels lie.
inline std::int64_t output_channel_axis(Node conv) {
  return conv.op().name.starts_with("aten.conv_transpose") || conv.arg("transposed") == true ? 1 : 0;
}

class MatrixProducts : public std::vector<MatrixProduct> {
 public:
  explicit MatrixProducts(std::span<const Node> nodes) {
    reserve(nodes.size());
    for (const Node node : nodes) push_back(*matrix_product(node));
  }

  Values all(Value MatrixProduct::* part) const {
    Values values;
    values.reserve(size());
    for (const MatrixProduct& product : *this) values.push_back(product.*part);
    return values;
  }

  /// Working on the weights then spares a view each, and a transposing copy.
  bool all_have_weights() const {
    return std::ranges::all_of(*this, [](const MatrixProduct& product) { return static_cast<bool>(product.weight); });
  }

  Values as_rights(Rewrite& rw) const {
    Values values;
    for (const MatrixProduct& product : *this) values.push_back(product.as_right(rw));
    return values;
  }

  /// One [n, k] weight of all of them, joined along `dim`.
  Value joined_weight(Rewrite& rw, std::int64_t dim) const {
    if (all_have_weights()) return rw.cat(all(&MatrixProduct::weight), dim);
    return rw.transpose(rw.cat(as_rights(rw), 1 - dim), 0, 1);
  }
};

}  // namespace weft::inline v1::passes::detail
