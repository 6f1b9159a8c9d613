// scatter(x, y, views) = views(x).copy_(y), and then x
#pragma once

#include "weft/detail/passes/helpers/common.hpp"
#include "weft/passes/reinplace/scatters.hpp"

namespace weft::inline v1::passes::detail {

inline void write_through_views(Rewrite& rw, const Scatter& scatter, Value base, Value source) {
  for (const ViewStep& view : scatter.views) base = rw(view.op->name, view.on(base));
  rw("aten.copy_", {base, source});
}

/// As when the source has itself been updated in place.
inline bool is_already_there(const Scatter& scatter, const StorageAnalysis& storage) {
  return storage.origin_of(scatter.source) == storage.origin_of(scatter.base) &&
         same_elements(scatter.source.meta(), scatter.region);
}

inline bool goes_through(const Scatter& scatter, std::string_view view_op) {
  return std::ranges::any_of(scatter.views, [&](const ViewStep& view) { return view.op->name == view_op; });
}

/// No backend has a better way with these than to copy the base and write through the view.
inline bool always_writes(const Scatter& scatter) {
  return goes_through(scatter, "aten.diagonal") || goes_through(scatter, "aten.as_strided");
}

/// A functional `as_strided_scatter` may write elements of its copy of the storage that are not the base's.
inline bool stays_within_base(const Scatter& scatter) {
  return !goes_through(scatter, "aten.as_strided") || contains(scatter.base.meta(), scatter.region);
}

/// For a scatter that must leave its base alone: one copy for a whole nest, and none for a `copy` inside it.
inline void simplify_scatter(Node node, const Scatter& scatter, bool may_write, Rewrite& rw) {
  const TensorMeta& base = scatter.base.meta();
  const bool wants_writes = always_writes(scatter) || (may_write && scatter.depth - scatter.inner_copies > 1);
  const bool can_clone = goes_through(scatter, "aten.as_strided")
                             ? stays_within_base(scatter) && is_dense(base) && base.layout->offset == 0
                             : is_dense(base) || node.result().meta().layout;
  if (wants_writes && can_clone && rw.can_emit("aten.copy_")) {
    const Value copy = rw.clone(scatter.base);
    write_through_views(rw, scatter, copy, scatter.source);
    return rw.replace(node, copy);
  }
  const Value old = node.operand(1);
  const bool drops_copy = !node.op().view_twin.empty() && scatter.depth == 2 && scatter.inner_copies == 1;
  if (!drops_copy || scatter.source.dtype() != old.dtype() || scatter.source.meta().device != old.meta().device) return;
  if (scatter.source.sizes() != old.sizes() && !is_static(old.meta())) return;
  std::vector<Arg> args = node.args();
  args[1] = scatter.source.sizes() == old.sizes() ? scatter.source : rw.expand(scatter.source, rw.sizes(old));
  rw.replace(node, rw.repeat(node, {args.begin(), args.end()}));
}

}  // namespace weft::inline v1::passes::detail
