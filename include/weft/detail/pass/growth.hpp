// How much folding adds to the data that a graph holds.
#pragma once

#include "weft/analysis/constness.hpp"
#include "weft/analysis/weights.hpp"
#include "weft/detail/analysis/aliasing.hpp"
#include "weft/rewrite/contract.hpp"

namespace weft::inline v1::detail {

/// Any graph may grow by this much, so that one with few weights can still fold its masks and tables.
inline constexpr double free_growth_bytes = 1 << 16;

/// Whether the constants that an edit computes take about the room of the weights that they replace, so that folding
/// can surely afford them. A stack of weights that something else reads too would be a second copy.
inline bool folds_in_place(const Edit& edit, const StorageAnalysis& storage, const Constness& constness) {
  std::unordered_set<std::uint32_t> made, still_read;
  double made_bytes = 0;
  const auto need = [&](Value value) {
    value = storage_root(value);
    if (value.is_defined()) still_read.insert(value.id().index);
    if (!value.is_defined() && constness.is_constant(value) && made.insert(value.id().index).second)
      made_bytes += estimated_bytes(value);
  };
  for (const Node node : edit.added) {
    if (!constness.is_constant(node)) std::ranges::for_each(node.operands(), need);
  }
  for (const Replacement& each : edit.replaced) need(each.to);
  // The budget has room for many constants this small, and one that finds none costs little to compute in each run.
  if (made_bytes <= free_growth_bytes / 16) return true;

  // Constant nodes among the removed ones are reached through the reads of their results.
  ReleasedWeights released(storage);
  for (const Node node : edit.removed) {
    for (std::size_t i = 0; !constness.is_constant(node) && i < node.operand_count(); ++i) {
      const Value operand = node.operand(i);
      if (node.access(i) != Access::metadata && constness.is_constant(operand) &&
          !still_read.contains(operand.id().index))
        released.drop_read(operand);
    }
  }
  constexpr double slack = 1 + 1.0 / 32;  // For the zeros that stand for missing biases.
  return made_bytes <= slack * released.bytes();
}

}  // namespace weft::inline v1::detail
