#pragma once

#include "weft/analysis/weights.hpp"

namespace weft::inline v1::pass_helpers {

WEFT_INLINE double stored_bytes(const Graph& graph) {
  std::unordered_set<const std::byte*> seen;
  double total = 0;
  for (const Value input : graph.inputs()) {
    const Bytes& data = input.input()->data;
    if (data && seen.insert(data.data()).second) total += static_cast<double>(data.size());
  }
  return total;
}

WEFT_INLINE void ReleasedWeights::drop_read(Value value) {
  budget_ += max_view_steps;
  for (Values pending{value}; !pending.empty() && budget_ > 0; --budget_) {
    const Value next = pending.back();
    pending.pop_back();
    if (++dropped_reads_[next.id().index] != next.data_use_count()) continue;
    if (next.input()) release(next);
    // The search looks only through views and joins. Any other constant node that is still in the graph could not be
    // folded.
    const Node node = next.producer();
    const bool moves = node.op().family == OpFamily::view || is_join(node);
    if (!moves || ++dropped_results_[node.id().index] != node.read_result_count()) continue;
    budget_ += is_join(node) ? node.operand_count() : 0;
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      if (node.access(i) != Access::metadata) pending.push_back(node.operand(i));
    }
  }
}

WEFT_INLINE void ReleasedWeights::release(Value weight) {
  if (++dropped_ties_[storage_.storage_of(weight).index] < storage_.read_input_count(weight)) return;
  const Bytes& data = weight.input()->data;
  bytes_ += data ? static_cast<double>(data.size()) : estimated_bytes(weight);
}

}  // namespace weft::inline v1::pass_helpers
