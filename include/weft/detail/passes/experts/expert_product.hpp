// Recognises both spellings of a product with the matrices of experts. A pair is a token and one of its choices.
#pragma once

#include "weft/detail/passes/experts/indices.hpp"

namespace weft::inline v1::passes::detail {

/// A product of each pair's row with a matrix of the pair's expert.
struct ExpertProduct {
  Node node;
  Value rows;
  /// The matrices of all experts. They are `[experts, outputs, inputs]`, unless `is_transposed` is true.
  Value matrices;
  bool is_transposed = false;
  /// For sorted rows: the row after each expert's last. Null if the matrices are gathered.
  Value ends{};
  /// For gathered matrices: how they are picked.
  PickedRows picked{};

  /// Looks through a view that swaps the last two dimensions of `matrices`.
  void skip_transpose() {
    if (const Value source = transposed_source(matrices)) {
      matrices = source;
      is_transposed = !is_transposed;
    }
  }
};

inline std::optional<ExpertProduct> expert_product(Node node) {
  const Value left = node.operand(0), right = node.operand(1);
  if (computes(node, {"aten._grouped_mm", "transformers.grouped_mm_fallback"}) && left.rank() == 2 &&
      right.rank() == 3) {
    ExpertProduct product{node, left, right, true, node.operand("offs")};
    product.skip_transpose();
    return product;
  }
  if (!computes(node, {"aten.bmm", "aten.matmul"}) || left.rank() != 3 || right.rank() != 3 ||
      left.size(0) != right.size(0))
    return std::nullopt;
  for (ExpertProduct product : {ExpertProduct{node, right, left}, ExpertProduct{node, left, right, true}}) {
    if (product.rows.size(product.is_transposed ? 1 : 2) != 1) continue;
    product.skip_transpose();
    // Core ATen expands and reshapes the operands of a `matmul` to the sizes that they already have.
    const Value gathered = before_copies(product.matrices);
    const std::optional<PickedRows> picked = picked_rows(gathered);
    if (!picked || picked->source.rank() != 3 || gathered.sizes() != product.matrices.sizes()) continue;
    product.picked = *picked;
    product.matrices = picked->source;
    product.skip_transpose();
    return product;
  }
  return std::nullopt;
}

}  // namespace weft::inline v1::passes::detail
