#include "exec/plan/join_places.hpp"

#include "weft/analysis/pieces.hpp"
#include "weft/detail/ops/views.hpp"

namespace weft::inline v1::detail {

JoinPlaces::JoinPlaces(const Graph& graph, const Bindings& bindings) : bindings_(bindings) {
  for (Node node = graph.first_node(); node; node = node.next()) {
    if (is_join(node)) add_join(node);
  }
}

void JoinPlaces::add_join(Node join) {
  const TensorMeta whole = meta_of(join.result());
  const bool stacks = join.has_role(OpRole::stack);
  const auto is_plain = [&](Value part) {
    return part.dtype() == whole.dtype && part.rank() + (stacks ? 1 : 0) == whole.rank() && is_static(meta_of(part));
  };
  const Values parts = join.operands();
  if (!is_static(whole) || !is_contiguous(whole) || is_empty(whole) || !std::ranges::all_of(parts, is_plain)) return;
  const std::int64_t dim = dim_of(join);
  Size start = 0;
  for (const Value part : parts) {
    const Size length = stacks ? 1 : bindings_.evaluate(part.size(dim));
    add_part(part, {join.result(), stacks ? selected(whole, dim, start) : narrowed(whole, dim, start, length)});
    start = start + length;
  }
}

void JoinPlaces::add_part(Value part, Place place) {
  std::vector<std::pair<Value, Place>> chain{{part, place}};
  while (part.data_use_count() == 1 && part.aliasing() == Aliasing::view && is_reshape(part.producer())) {
    part = part.base();
    const Sizes sizes = meta_of(part).sizes;
    if (!is_static(meta_of(part))) return;
    place.meta = {part.dtype(), sizes, view_layout(place.meta, sizes), place.meta.device};
    if (!place.meta.layout) return;
    chain.emplace_back(part, place);
  }
  const Node producer = part.producer();
  if (!producer || part.data_use_count() != 1 || part.aliasing() != Aliasing::fresh) return;
  // Scattering single elements would slow the kernel by more than the copy costs.
  const bool has_rows = part.rank() == 0 || place.meta.layout->strides.back() == 1;
  const bool is_matrix_product = producer.op().family == OpFamily::gemm && part.rank() == 2;
  const bool takes_any_place = producer.op().role == OpRole::grouped || producer.op().family == OpFamily::pointwise;
  if (has_rows && (takes_any_place || is_matrix_product)) places_.insert(chain.begin(), chain.end());
}

}  // namespace weft::inline v1::detail
