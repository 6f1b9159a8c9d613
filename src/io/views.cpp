#include "io/views.hpp"

#include "weft/analysis/storage.hpp"
#include "weft/detail/analysis/aliasing.hpp"
#include "weft/ir/verify.hpp"

namespace weft::inline v1::detail {
namespace {

/// Returns the size of the storage of `origin`, if it is known. It is unknown for a user input, whose storage the
/// caller owns, and for the result of a scatter, which copies the whole storage of its base.
std::optional<std::size_t> known_storage_bytes(Value origin) {
  if (origin.input()) return origin.input()->data ? std::optional(origin.input()->data.size()) : std::nullopt;
  const Node producer = origin.producer();
  const bool is_plain = origin.aliasing() == Aliasing::fresh && producer.layout_use() < LayoutUse::opaque &&
                        !copies_the_storage(producer);
  if (!is_plain || !origin.meta().layout || !is_static(origin.meta())) return std::nullopt;
  return storage_bytes(origin.meta());
}

}  // namespace

Status check_views_lie_within(const Graph& graph) {
  std::optional<StorageAnalysis> storage;
  for (Node node = graph.first_node(); node; node = node.next()) {
    if (!node.is("aten.as_strided") || !node.result().meta().layout || !is_static(node.result().meta())) continue;
    if (!storage) storage.emplace(graph);
    if (storage->facts(node.result()).reshaped) continue;
    const std::size_t needed = storage_bytes(node.result().meta());
    const std::optional<std::size_t> held = known_storage_bytes(graph[storage->origin_of(node.result())]);
    if (held && needed > *held) {
      return invalid("{}: the view {} lies outside its storage: it needs {} bytes of {}", describe(node),
                     to_string(node.result().meta()), needed, *held);
    }
  }
  return {};
}

}  // namespace weft::inline v1::detail
