// How much folding adds to the data that a graph holds.
#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "weft/analysis/constness.hpp"
#include "weft/detail/analysis/pieces.hpp"
#include "weft/detail/ir/estimate.hpp"
#include "weft/rewrite/contract.hpp"

namespace weft::inline v1::detail {

/// Any graph may grow by this much, so that one with few weights can still fold its masks and tables.
inline constexpr double free_growth_bytes = 1 << 16;

/// Tied weights count once.
inline double stored_bytes(const Graph& graph) {
  std::unordered_set<const std::byte*> seen;
  double total = 0;
  for (const Value input : graph.inputs()) {
    const Bytes& data = input.input()->data;
    if (data && seen.insert(data.data()).second) total += static_cast<double>(data.size());
  }
  return total;
}

/// Finds the weights that would go if some reads of constants went. The work is in proportion to those reads.
class ReleasedWeights {
 public:
  explicit ReleasedWeights(const StorageAnalysis& storage) : storage_(storage) {}

  void drop_read(Value value) {
    budget_ += max_view_steps;
    for (Values pending{value}; !pending.empty() && budget_ > 0; --budget_) {
      const Value next = pending.back();
      pending.pop_back();
      if (++dropped_reads_[next.id().index] != next.data_use_count()) continue;
      if (next.input()) release(next);
      // Only views and joins are looked through. Any other producer that is still here could not be folded.
      const Node node = next.producer();
      const bool moves = node.op().family == OpFamily::view || is_join(node);
      if (!moves || ++dropped_results_[node.id().index] != node.read_result_count()) continue;
      budget_ += is_join(node) ? node.operand_count() : 0;
      for (std::size_t i = 0; i < node.operand_count(); ++i) {
        if (node.access(i) != Access::metadata) pending.push_back(node.operand(i));
      }
    }
  }

  double bytes() const { return bytes_; }

 private:
  void release(Value weight) {
    if (++dropped_ties_[storage_.storage_of(weight).index] < storage_.read_input_count(weight)) return;
    const Bytes& data = weight.input()->data;
    bytes_ += data ? static_cast<double>(data.size()) : estimated_bytes(weight);
  }

  const StorageAnalysis& storage_;
  std::unordered_map<std::uint32_t, std::size_t> dropped_reads_, dropped_results_, dropped_ties_;
  std::size_t budget_ = 0;
  double bytes_ = 0;
};

/// Whether the constants that an edit computes take about the room of the weights that they replace, so that folding
/// can surely afford them. A stack of weights that something else reads too would be a second copy.
inline bool folds_in_place(const Edit& edit, const StorageAnalysis& storage, const Constness& constness) {
  std::unordered_set<std::uint32_t> made, still_read;
  double made_bytes = 0;
  const auto need = [&](Value value) {
    while (!value.is_defined() && value.base()) value = value.base();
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
