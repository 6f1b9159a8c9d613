// Grows a set of nodes around the suspects until the set fails, and then drops runs of nodes for as long as the rest
// still fails.
#include "verify/reproducer.hpp"

#include "verify/copier.hpp"

namespace weft::inline v1::detail {
namespace {

/// Returns a graph of only `nodes`, which must be in graph order. Each of their results that the rest of the graph
/// reads becomes an output.
Result<Graph> excerpt(const Graph& graph, const std::vector<Node>& nodes) {
  Graph made = blank_like(graph);
  Copier copier(made);
  std::set<NodeId> inside(nodes.begin(), nodes.end());
  const auto provide = [&](Value value) {
    if (!copier.has(value)) value.input() ? copier.copy_input(value) : copier.bind(value, copier.stand_in(value));
  };
  for (const Node node : nodes) {
    std::ranges::for_each(node.operands(), provide);
    copier.copy_node(node);
  }
  for (const Node node : nodes) {
    for (const Value result : node.results()) {
      const auto reads = [&](const Use& use) {
        return use.user && use.access != Access::metadata && !inside.contains(use.user);
      };
      if (result.is_tensor() && std::ranges::any_of(result.uses(), reads)) copier.copy_output({result});
    }
  }
  for (const Output& output : graph.outputs()) {
    if (!output.value.get<Value>() || !copier.has(*output.value.get<Value>())) continue;
    if (output.target) provide(output.target);
    copier.copy_output({output.value, output.kind, output.target});
  }
  WEFT_TRY(copier.status());
  return made;
}

/// Returns all nodes, starting with those nearest to the suspects. Two readers of one value count as neighbours.
std::vector<Node> by_distance(const Graph& graph, const std::vector<Node>& suspects) {
  std::vector<Node> found;
  SideTable<NodeId, bool> is_found;
  SideTable<ValueId, bool> is_followed;
  const auto add = [&](Node node) {
    if (node && !std::exchange(is_found[node], true)) found.push_back(node);
  };
  std::ranges::for_each(suspects, add);
  for (std::size_t i = 0; i < found.size(); ++i) {
    for (const Values& values : {found[i].operands(), found[i].results()}) {
      for (const Value value : values) {
        if (std::exchange(is_followed[value], true)) continue;
        add(value.producer());
        value.for_each_use([&](const Use& use) { add(use.user); });
      }
    }
  }
  std::ranges::for_each(graph.nodes(), add);
  return found;
}

}  // namespace

std::optional<Graph> reduce(const Graph& graph, const std::vector<Node>& suspects,
                            FunctionRef<bool(const Graph&)> fails) {
  std::optional<Graph> smallest;
  std::vector<Node> kept;
  const auto attempt = [&](std::vector<Node> nodes) {
    std::ranges::sort(nodes, &Node::is_before);
    Result<Graph> part = excerpt(graph, nodes);
    if (!part || !fails(*part)) return false;
    smallest = *std::move(part);
    kept = std::move(nodes);
    return true;
  };
  const std::vector<Node> near = by_distance(graph, suspects);
  for (std::size_t count = std::min(suspects.size(), near.size());
       !attempt({near.begin(), near.begin() + static_cast<std::ptrdiff_t>(count)});
       count = std::min(2 * count + 2, near.size())) {
    if (count == near.size()) return std::nullopt;
  }

  // Each attempt runs the passes and both graphs, so the number of attempts is limited.
  int attempts = 200;
  for (std::ptrdiff_t run = std::ssize(kept) / 2; run > 0; run /= 2) {
    for (std::ptrdiff_t start = 0; start + run <= std::ssize(kept) && attempts > 0; --attempts) {
      std::vector<Node> fewer = kept;
      fewer.erase(fewer.begin() + start, fewer.begin() + start + run);
      if (!attempt(std::move(fewer))) start += run;
    }
  }
  return smallest;
}

Graph without_large_weights(const Graph& graph, FunctionRef<bool(const Graph&)> fails) {
  constexpr std::size_t large = 1 << 16;
  Graph drawn = graph, trimmed = graph;
  bool has_any = false;
  for (const Value weight : graph.inputs()) {
    const Bytes& data = weight.input()->data;
    if (data.size() < large) continue;
    has_any = true;
    TensorMeta meta = weight.meta();
    const std::size_t start =
        is_empty(meta) ? 0 : std::exchange(meta.layout->offset, 0).constant() * item_size(meta.dtype);
    trimmed.set_type(trimmed[weight.id()], meta);
    if (!drawn.set_data(drawn[weight.id()], {}) ||
        !trimmed.set_data(trimmed[weight.id()], data.slice(start, storage_bytes(meta))))
      return graph;
  }
  if (has_any && fails(drawn)) return drawn;
  return has_any && fails(trimmed) ? trimmed : graph;
}

}  // namespace weft::inline v1::detail
