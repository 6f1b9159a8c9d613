// Turns a scatter into a write through views, either of the base itself or of a clone of the base:
//
//     scatter(x, y, views) = x, after views(x).copy_(y)
#pragma once

#include "weft/detail/passes/helpers/common.hpp"
#include "weft/passes/reinplace/scatters.hpp"

namespace weft::inline v1::passes::detail {

/// Takes the scatter's views of `base`, and copies `source` into the last view.
inline void write_through_views(Rewrite& rw, const Scatter& scatter, Value base, Value source) {
  for (const ViewStep& view : scatter.views) base = rw(view.op->name, view.call_args(base));
  rw("aten.copy_", {base, source});
}

/// Whether the source already occupies the region that the scatter would write, as it does after the source has itself
/// been updated in place.
inline bool is_source_in_position(const Scatter& scatter, const StorageAnalysis& storage) {
  return storage.origin_of(scatter.source) == storage.origin_of(scatter.base) &&
         same_elements(scatter.source.meta(), scatter.region);
}

inline bool goes_through(const Scatter& scatter, std::string_view view_op) {
  return std::ranges::any_of(scatter.views, [&](const ViewStep& view) { return view.op->name == view_op; });
}

/// Whether the scatter should become a write on every backend. No backend can run a diagonal or as-strided scatter
/// better than by copying the base and writing through the view.
inline bool always_writes(const Scatter& scatter) {
  return goes_through(scatter, "aten.diagonal") || goes_through(scatter, "aten.as_strided");
}

/// Whether the scatter writes only elements of its base. A functional `as_strided_scatter` copies the base's whole
/// storage, and may write elements of that copy that lie outside the base.
inline bool stays_within_base(const Scatter& scatter) {
  return !goes_through(scatter, "aten.as_strided") || contains(scatter.base.meta(), scatter.region);
}

/// Simplifies a scatter that may not write its base. A whole nest becomes one clone and one write, and a functional
/// `copy` that only feeds the scatter is dropped. `may_write` says whether the backend prefers a write to a select or
/// slice scatter. If neither simplification applies, nothing is replaced.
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
