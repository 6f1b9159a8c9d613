// `movedim`, a permutation that names only the dimensions that move.
#pragma once

#include "weft/detail/ops/views.hpp"
#include "weft/ir/batch.hpp"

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

/// movedim(x_i, source, destination) = movedim(stack(x), source + 1, destination + 1)[i]
inline void batch_movedim(Batch& batch) {
  Arg args = batch.first().args();
  args.for_each_leaf([&](Arg& leaf) {
    if (const auto* dim = leaf.get<std::int64_t>(); dim && *dim >= 0) leaf = *dim + 1;
    if (leaf.get<Value>()) leaf = batch.stacked(batch.operands(0));
  });
  batch.result({batch.call(args.items())[0], 0});
}

inline void add_movedim_ops(OpTable& table) {
  const OpDef view =
      view_op(movedim_meta, {.gradient_flow = flows_to(0, GradientFlow::view),
                             .batch = {batch_movedim, [](Node call) { return call.result().rank() > 0; }}});
  for (const std::string name : {"aten.movedim", "aten.moveaxis"}) {
    table.add(name + ".int(Tensor self, int source, int destination)", view);
    table.add(name + ".intlist(Tensor self, int[] source, int[] destination)", view);
  }
}

}  // namespace weft::inline v1::detail
