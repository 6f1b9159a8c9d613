// One description of rows times a matrix, whichever of linear, mm, addmm, matmul or bmm spells it.
#pragma once

#include <optional>

#include "weft/passes/helpers/joins.hpp"
#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1::pass_helpers {

/// The matrix of which `matrix` is the transpose, if a node says so; else null.
Value transposed_source(Value matrix);

/// alpha · input · right + beta · bias, where `right` is [k, n] and `weight`, its transpose, is [n, k].
struct MatrixProduct {
  Value input{};
  /// At least one of these two is a value of the graph.
  Value weight{}, right{};
  Value bias{};
  Arg alpha = 1, beta = 1;

  Size depth() const { return input.size(-1); }
  Size width() const { return weight ? weight.size(0) : right.size(1); }
  bool is_scaled() const { return alpha != 1 || beta != 1; }

  Value as_weight(Rewrite& rw) const;
  Value as_right(Rewrite& rw) const;
};

/// None unless the node is such a product, of a floating dtype.
std::optional<MatrixProduct> matrix_product(Node node);

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/passes/helpers/matrix_product_impl.hpp"
#endif
