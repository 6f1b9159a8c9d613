#pragma once

#include "weft/passes/helpers/matrix_product.hpp"

namespace weft::inline v1::pass_helpers {

WEFT_INLINE Value transposed_source(Value matrix) {
  return swaps_last_axes(matrix.producer()) ? matrix.producer().operand(0) : Value();
}

WEFT_INLINE Value MatrixProduct::as_weight(Rewrite& rw) const { return weight ? weight : rw.transpose(right, 0, 1); }
WEFT_INLINE Value MatrixProduct::as_right(Rewrite& rw) const { return right ? right : rw.transpose(weight, 0, 1); }

WEFT_INLINE std::optional<MatrixProduct> matrix_product(Node node) {
  if (!node || node.op().family != OpFamily::gemm || node.result_count() != 1 || !is_floating(node.result().dtype()))
    return std::nullopt;
  MatrixProduct product;
  if (node.is("aten.linear")) {
    product = {node.operand(0), node.operand(1), {}, node.operand(2)};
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

}  // namespace weft::inline v1::pass_helpers
