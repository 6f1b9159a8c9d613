#include "io/pt2/stale_views.hpp"

#include "weft/analysis/storage.hpp"
#include "weft/detail/analysis/aliasing.hpp"
#include "weft/detail/ir/dtypes.hpp"

namespace weft::inline v1::detail::pt2 {
namespace {

/// Returns the views that are written while stale, each with the node that writes it. The node is null for a
/// write-back.
std::vector<std::pair<Value, Node>> stale_writes(const Graph& graph) {
  const StorageAnalysis storage(graph);
  std::vector<std::pair<Value, Node>> stale;
  // The program point at which each value was last refreshed, and at which each storage was last written.
  SideTable<ValueId, std::size_t> refreshed, written;
  std::size_t point = 0;
  const auto check = [&](Value target, Node writer) {
    if (!target.is_tensor() || !may_have_gradient(target.dtype()) || !may_be_autograd_view(target)) return;
    if (refreshed.get(target) < written.get(storage.storage_of(target))) stale.emplace_back(target, writer);
    refreshed[target] = point;
  };
  for (Node node = graph.first_node(); node; node = node.next()) {
    ++point;
    for (std::size_t i = 0; node.effects().writes && i < node.operand_count(); ++i) {
      if (node.access(i) == Access::write && node.op().family != OpFamily::region) check(node.operand(i), node);
    }
    for (std::size_t i = 0; node.effects().writes && i < node.operand_count(); ++i) {
      if (node.access(i) == Access::write) written[storage.storage_of(node.operand(i))] = point;
    }
    if (node.is("aten.alias")) refreshed[node.operand(0)] = point;
    for (std::size_t i = 0; i < node.result_count(); ++i) refreshed[node.result(i)] = point;
  }
  ++point;
  for (const Output& output : graph.outputs()) {
    if (output.target) check(output.target, {});
  }
  return stale;
}

}  // namespace

Result<bool> refresh_stale_views(Graph& graph) {
  bool changed = false;
  for (Node node = graph.first_node(); node; node = node.next()) {
    const std::vector<Arg> args = node.op().family == OpFamily::region ? node.args() : std::vector<Arg>();
    for (std::size_t i = 0; i < args.size(); ++i) {
      if (!args[i].get<Subgraph>()) continue;
      Graph body = **args[i].get<Subgraph>();
      WEFT_ASSIGN(const bool body_changed, refresh_stale_views(body));
      if (body_changed) graph.set_attribute(node, i, std::make_shared<const Graph>(std::move(body)));
      changed |= body_changed;
    }
  }
  if (!graph.has_writers()) return changed;
  for (const auto& [view, writer] : stale_writes(graph)) {
    WEFT_ASSIGN(const OpDef* alias, graph.context().op("aten.alias"));
    WEFT_ASSIGN(const Node reader, graph.create(*alias, {view}));
    graph.insert(reader, writer);
    changed = true;
  }
  return changed;
}

}  // namespace weft::inline v1::detail::pt2
