#include "exec/plan/join_places.hpp"

#include "weft/detail/ops/views.hpp"
#include "weft/ir/queries.hpp"

namespace weft::inline v1::detail {
namespace {

void add_part_place(Value part, JoinPlace place, const Bindings& bindings, JoinPlaces& places) {
  std::vector<std::pair<Value, JoinPlace>> chain{{part, place}};
  while (part.data_use_count() == 1 && part.aliasing() == Aliasing::view && is_reshape(part.producer())) {
    part = part.base();
    const TensorMeta own = bindings.evaluate(part.meta());
    if (!is_static(own)) return;
    place.meta = {part.dtype(), own.sizes, view_layout(place.meta, own.sizes), place.meta.device};
    if (!place.meta.layout) return;
    chain.emplace_back(part, place);
  }
  // Only the join may read the part. The schedule relies on nothing reading the buffer before all parts are written.
  const Node producer = part.producer();
  if (!producer || part.data_use_count() != 1 || part.aliasing() != Aliasing::fresh) return;
  // Scattering single elements would slow the kernel by more than the copy costs.
  const bool has_rows = part.rank() == 0 || place.meta.layout->strides.back() == 1;
  const bool is_matrix_product = producer.op().family == OpFamily::gemm && part.rank() == 2;
  const bool takes_any_place = producer.op().role == OpRole::grouped || producer.op().family == OpFamily::pointwise;
  if (has_rows && (takes_any_place || is_matrix_product)) places.insert(chain.begin(), chain.end());
}

}  // namespace

JoinPlaces join_places(const Graph& graph, const Bindings& bindings) {
  JoinPlaces places;
  for (Node join = graph.first_node(); join; join = join.next()) {
    if (!is_join(join)) continue;
    const TensorMeta whole = bindings.evaluate(join.result().meta());
    const bool stacks = join.has_role(OpRole::stack);
    const auto is_plain = [&](Value part) {
      return part.dtype() == whole.dtype && part.rank() + (stacks ? 1 : 0) == whole.rank() &&
             is_static(bindings.evaluate(part.meta()));
    };
    const Values parts = join.operands();
    if (!is_static(whole) || !is_contiguous(whole) || is_empty(whole) || !std::ranges::all_of(parts, is_plain))
      continue;
    const std::int64_t dim = dim_of(join);
    Size start = 0;
    for (const Value part : parts) {
      const Size length = stacks ? 1 : bindings.evaluate(part.size(dim));
      const TensorMeta place = stacks ? selected(whole, dim, start) : narrowed(whole, dim, start, length);
      add_part_place(part, {join.result(), place}, bindings, places);
      start = start + length;
    }
  }
  return places;
}

}  // namespace weft::inline v1::detail
