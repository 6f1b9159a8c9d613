// One description of rows times a matrix, whichever of linear, mm, addmm, matmul or bmm spells it.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "weft/detail/passes/helpers/joins.hpp"
#include "weft/pass/pass.hpp"

namespace weft::inline v1::detail {

/// As core ATen spells a linear.
inline bool is_core_product(Node node) { return node.is("aten.mm") || node.is("aten.addmm"); }

/// The matrix of which `matrix` is the transpose, if a node says so; else null.
inline Value transposed_source(Value matrix) {
  return swaps_last_axes(matrix.producer()) ? matrix.producer().operand(0) : Value();
}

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

  Value as_weight(Rewrite& rw) const { return weight ? weight : rw.transpose(right, 0, 1); }
  Value as_right(Rewrite& rw) const { return right ? right : rw.transpose(weight, 0, 1); }
};

/// Core ATen multiplies a batch by a matrix by expanding the matrix.
inline Value expanded_matrix(Value batch) {
  const Node node = before_reshapes(batch).producer();
  const Value matrix = node.is("aten.expand") ? node.operand(0) : Value();
  const bool repeats = matrix.rank() == 2 && matrix.size(0) == batch.size(1) && matrix.size(1) == batch.size(2) &&
                       node.result().size(-2) == batch.size(1) && node.result().size(-1) == batch.size(2);
  return repeats ? matrix : Value();
}

/// None unless the node is such a product, of a floating dtype.
inline std::optional<MatrixProduct> matrix_product(Node node) {
  if (!node || node.op().family != OpFamily::gemm || node.result_count() != 1 || !is_floating(node.result().dtype()))
    return std::nullopt;
  MatrixProduct product;
  if (node.is("aten.linear")) {
    product = {node.operand(0), node.operand(1), {}, node.operand_count() > 2 ? node.operand(2) : Value()};
    return product.weight.rank() == 2 ? std::optional(product) : std::nullopt;
  }
  if (node.is("aten.addmm")) {
    // With an alpha of 0, some of ATen's kernels ignore the NaNs of the product and others do not.
    if (node.arg("alpha").number().value_or(0) == 0) return std::nullopt;
    const auto factor = [&](std::string_view name) { return node.arg(name).number() == 1.0 ? 1 : node.arg(name); };
    product = {node.operand(1), {}, node.operand(2), node.operand(0), factor("alpha"), factor("beta")};
  } else if (node.is("aten.mm") || node.is("aten.matmul")) {
    product = {node.operand(0), {}, node.operand(1)};
  } else if (node.is("aten.bmm")) {
    product = {node.operand(0), {}, expanded_matrix(node.operand(1))};
  }
  if (product.right.rank() != 2) return std::nullopt;
  product.weight = transposed_source(product.right);
  return product;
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

}  // namespace weft::inline v1::detail
