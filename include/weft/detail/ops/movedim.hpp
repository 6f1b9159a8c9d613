// `movedim`, a permutation that names only the dimensions that move.
#pragma once

#include "weft/detail/ops/views.hpp"

namespace weft::inline v1::detail {

inline Result<TensorMeta> movedim_meta(Call& call) {
  const TensorMeta& self = call.self();
  WEFT_ASSIGN(const Dims sources, call.dims("source", self.rank()));
  WEFT_ASSIGN(const Dims destinations, call.dims("destination", self.rank()));
  if (sources.size() != destinations.size()) return invalid("each source needs one destination");
  // The dimensions that do not move fill the remaining places in their old order.
  Dims staying = all_dims(self), order;
  std::erase_if(staying, [&](std::int64_t d) { return std::ranges::count(sources, d) > 0; });
  for (std::int64_t d = 0, next = 0; d < self.rank(); ++d) {
    const auto found = std::ranges::find(destinations, d);
    order.push_back(found == destinations.end() ? staying[next++] : sources[found - destinations.begin()]);
  }
  return with_dims(self, order);
}

inline void add_movedim_ops(OpTable& table) {
  const OpDef view = view_op(movedim_meta, {.gradient_flow = flows_to(0, GradientFlow::view)});
  for (const std::string name : {"aten.movedim", "aten.moveaxis"}) {
    table.add(name + ".int(Tensor self, int source, int destination)", view);
    table.add(name + ".intlist(Tensor self, int[] source, int[] destination)", view);
  }
}

}  // namespace weft::inline v1::detail
