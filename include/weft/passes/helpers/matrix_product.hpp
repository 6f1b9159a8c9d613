// Describes a product of rows and a matrix in one form, whether the node is a `linear`, `mm`, `addmm`, `matmul` or
// `bmm`.
#pragma once

#include <optional>

#include "weft/passes/helpers/joins.hpp"
#include "weft/rewrite/rewrite.hpp"

namespace weft::inline v1::pass_helpers {

/// If `matrix` is the result of a view that swaps the last two dimensions, returns the operand of that view. Otherwise
/// returns null.
Value transposed_source(Value matrix);

/// The operands of a product of rows and a matrix.
///
///     alpha · input · right + beta · bias
///
/// The matrix has two forms: `right` is [k, n], and its transpose `weight` is [n, k]. At least one of the two is not
/// null.
struct MatrixProduct {
  Value input{};   ///< The rows, of shape [..., k].
  Value weight{};  ///< The matrix as [n, k], or null if the node does not get it in that form or through a transpose.
  Value right{};   ///< The matrix as [k, n], or null if the node is a `linear`.
  Value bias{};    ///< The bias, which broadcasts to the result, or null if there is no bias.
  Arg alpha = 1;   ///< The factor of the product.
  Arg beta = 1;    ///< The factor of the bias.

  /// Returns k, the length of an input row.
  Size depth() const { return input.size(-1); }
  /// Returns n, the length of a result row.
  Size width() const { return weight ? weight.size(0) : right.size(1); }
  /// Returns whether `alpha` or `beta` differs from 1.
  bool is_scaled() const { return alpha != 1 || beta != 1; }

  /// Returns the matrix as [n, k]. Builds a transpose of `right` if `weight` is null.
  Value as_weight(Rewrite& rw) const;
  /// Returns the matrix as [k, n]. Builds a transpose of `weight` if `right` is null.
  Value as_right(Rewrite& rw) const;
};

/// Describes `node` as a product of rows and a matrix, or returns none if the node is null or is not such a product.
///
/// The dtype must be floating. The weight of a `linear` and the second operand of a `matmul` must be matrices, and the
/// second operand of a `bmm` must be an expanded matrix. The `alpha` of an `addmm` must be a literal other than 0.
std::optional<MatrixProduct> matrix_product(Node node);

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/passes/helpers/matrix_product_impl.hpp"
#endif
