// Copies names, tags, metadata and source locations from the replaced nodes and values to their replacements.
#pragma once

#include "weft/rewrite/contract.hpp"

namespace weft::inline v1::detail {

/// The source location for the new nodes of `edit`: the distinct sources of the replaced and the removed nodes.
inline Location joined_location(const Edit& edit) {
  constexpr std::size_t max_sources = 16;  // Keeps a chain of fusions from carrying ever longer locations.
  Location location;
  const auto add_sources = [&](Node node) {
    for (const Source& source : node.location()) {
      if (location.size() < max_sources && std::ranges::count(location, source) == 0) location.push_back(source);
    }
  };
  for (const Replacement& each : edit.replaced) add_sources(each.from.producer());
  std::ranges::for_each(edit.removed, add_sources);
  return location;
}

/// Gives `made` the tag and the metadata entries of `old`, where it has none of its own. The "weft." and "pt2." entries
/// describe one particular call, so they are copied only if `is_same_call` says that `made` is that call in another
/// form.
inline void inherit_from(Graph& graph, Node old, Node made, bool is_same_call) {
  if (made.tag() == 0) graph.set_tag(made, old.tag());
  if (old.metadata().empty()) return;
  Metadata metadata = made.metadata();
  for (const auto& entry : old.metadata()) {
    if (is_same_call || !(entry.first.starts_with("weft.") || entry.first.starts_with("pt2."))) metadata.insert(entry);
  }
  graph.set_metadata(made, std::move(metadata));
}

/// Annotates the new nodes and values of `edit`. A new node inherits from the first annotated node whose result it
/// replaces, or else from the first node that the edit replaces. `superseded` is the node that the edit turns into its
/// in-place form, or null.
inline void inherit_annotations(Graph& graph, const Edit& edit, Node superseded) {
  std::unordered_map<std::uint32_t, Node> predecessors;
  for (const auto& [from, to] : edit.replaced) {
    if (to.producer() && to.name().empty()) graph.copy_name(from, to);
    if (to.tag() == 0) graph.set_tag(to, from.tag());
    const Node old = from.producer();
    if (old.tag() != 0 || !old.metadata().empty()) predecessors.emplace(to.producer().id().index, old);
  }
  for (const Node made : edit.added) {
    const auto found = predecessors.find(made.id().index);
    const Node first = edit.replaced.empty() ? superseded : edit.replaced[0].from.producer();
    inherit_from(graph, found == predecessors.end() ? first : found->second, made, superseded.op().is_known());
  }
  graph.set_location(edit.added, joined_location(edit));
}

}  // namespace weft::inline v1::detail
