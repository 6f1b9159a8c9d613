#pragma once

#include <algorithm>
#include <cstdint>

#include "weft/analysis/storage.hpp"

namespace weft::inline v1 {

/// Whether autograd tracks a value when grad mode is on.
enum class Tracked : std::uint8_t {
  never,
  if_inputs_are,  ///< It depends on user inputs, for which the caller decides.
  always,         ///< It depends on a weight that requires grad.
};

/// Fusing values that are tracked differently would make all of them require grad, which a caller can see.
inline SideTable<ValueId, Tracked> gradient_tracking(const Graph& graph, const StorageAnalysis& storage, bool frozen) {
  SideTable<ValueId, Tracked> tracked;
  SideTable<ValueId, Tracked> written;  // By storage: writing a view makes its base and all other views tracked.
  const auto set = [&](Value value, Tracked level) {
    const bool integral = value.is_tensor() && value.dtype() < DType::f16;
    tracked[value] = value.type().has_storage() && !integral ? level : Tracked::never;
  };
  for (const Value input : graph.inputs()) {
    if (input.input()->kind == InputKind::user) {
      set(input, Tracked::if_inputs_are);
    } else if (input.input()->requires_grad && !frozen) {
      set(input, Tracked::always);
    }
  }
  for (Node node = graph.first_node(); node; node = node.next()) {
    const bool no_grad_region =
        node.op().family == OpFamily::region && node.op().rewritable_subgraphs && node.arg("enabled") == Arg(false);
    if (!node.op().differentiable || no_grad_region) continue;
    Tracked level = Tracked::never;
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      if (node.access(i) == Access::metadata) continue;
      level = std::max({level, tracked.get(node.operand(i)), written.get(storage.storage_of(node.operand(i)))});
    }
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      if (node.access(i) == Access::write) written[storage.storage_of(node.operand(i))] = level;
    }
    for (std::size_t i = 0; i < node.result_count(); ++i) set(node.result(i), level);
  }
  return tracked;
}

}  // namespace weft::inline v1
