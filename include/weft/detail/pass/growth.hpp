// Estimates how much constant folding adds to the data that a graph holds.
#pragma once

#include "weft/analysis/constness.hpp"
#include "weft/analysis/weights.hpp"
#include "weft/detail/analysis/aliasing.hpp"
#include "weft/rewrite/contract.hpp"

namespace weft::inline v1::detail {

/// Every graph may grow by this many bytes, so that a graph with few weights can still fold its masks and tables.
inline constexpr double free_growth_bytes = 1 << 16;

/// Returns the bytes by which folding the constants that an edit computes would increase the weights, or 0 if that is
/// so little that it surely fits the growth budget. The weights grow, for example, if the edit stacks weights that
/// another node still reads, because the folded stack would be a second copy of those weights.
inline double growth_of(const Edit& edit, const StorageAnalysis& storage, const Constness& constness) {
  std::unordered_set<std::uint32_t> made, still_read;
  double made_bytes = 0;
  const std::set<ValueId> folded(edit.folded.begin(), edit.folded.end());
  const auto record_read = [&](Value value) {
    value = storage_root(value);
    const bool is_old = value.is_defined() && !folded.contains(value);
    if (is_old) still_read.insert(value.id().index);
    if (!is_old && constness.is_constant(value) && made.insert(value.id().index).second)
      made_bytes += estimated_bytes(value);
  };
  for (const Node node : edit.added) {
    if (!constness.is_constant(node)) std::ranges::for_each(node.operands(), record_read);
  }
  for (const Replacement& each : edit.replaced) record_read(each.to);
  // The budget has room for many constants this small. If such a constant is left unfolded after all, it is cheap to
  // compute in each run.
  if (made_bytes <= free_growth_bytes / 16) return 0;

  // Removed nodes on constants are skipped here, because `drop_read` reaches them through the reads of their results.
  ReleasedWeights released(storage);
  for (const Node node : edit.removed) {
    for (std::size_t i = 0; !constness.is_constant(node) && i < node.operand_count(); ++i) {
      const Value operand = node.operand(i);
      if (node.access(i) != Access::metadata && constness.is_constant(operand) &&
          !still_read.contains(operand.id().index))
        released.drop_read(operand);
    }
  }
  constexpr double slack = 1 + 1.0 / 32;  // Leaves room for the zeros that replace missing biases.
  return made_bytes <= slack * released.bytes() ? 0 : made_bytes - released.bytes();
}

}  // namespace weft::inline v1::detail
