// Recognises scatters: nodes that return a base tensor with the elements of one view replaced by a source.
//
// A graph may write a scatter as `select_scatter`, `slice_scatter`, `diagonal_scatter` or `as_strided_scatter`, as a
// functional `copy`, as core ATen's `where(arange(n) == i, source, base)`, or as a nest of these. `Scatter` describes
// them all in one way.
#pragma once

#include <optional>
#include <vector>

#include "weft/analysis/pieces.hpp"
#include "weft/analysis/storage.hpp"

namespace weft::inline v1::pass_helpers {

/// A call of a view op, without the tensor that it views.
struct ViewStep {
  /// The view op, such as `aten.select.int`.
  const OpDef* op = nullptr;
  /// The arguments that follow the viewed tensor.
  std::vector<Arg> args{};

  /// Returns the arguments of a call that takes this view of `base`.
  CallArgs call_args(Value base) const;

  /// Returns the type and layout that this view of `base` would have, without making a node. Returns nothing if `op` is
  /// null, if the call is invalid, or if the view's layout is not known.
  std::optional<TensorMeta> result_meta(Value base) const;
};

/// A computation whose result equals `base`, except that the elements of `region` come from `source`.
struct Scatter {
  /// The tensor that provides the elements outside `region`.
  Value base;
  /// The new elements, which are broadcast and cast as `copy_` would do it.
  Value source;
  /// The views that lead from `base` to `region`, in order. The list is empty if all of `base` is replaced.
  std::vector<ViewStep> views{};
  /// The replaced elements, as a view of the storage of `base`.
  TensorMeta region{};
  /// The index of `base` among the node's operands.
  std::size_t base_operand = 0;
  /// How many nested scatters this description covers. Only `merged_scatter_of` gives more than 1.
  std::size_t depth = 1;
  /// How many of the nested scatters, apart from the outermost, replace their whole base, as a functional `copy` does.
  std::size_t inner_copies = 0;
};

/// Returns whether `node` may be the `eq` or the `where` of `where(arange(n) == i, source, base)`, which is core ATen's
/// form of a `select_scatter`.
bool may_be_masked_scatter(Node node);

/// Describes `node` as a scatter. Returns nothing if the node is null or is not a scatter, or if the layout of its base
/// or of its region is not known. `storage` must be an analysis of the node's graph.
std::optional<Scatter> scatter_of(Node node, const StorageAnalysis& storage);

/// Describes `node` as `scatter_of` does, and merges in each inner scatter whose result is read only as the source of
/// the scatter around it:
///
///     scatter(x, scatter(view(x), y, inner), view) = scatter(x, y, inner ∘ view)
///     scatter(x, copy(old, y), view)               = scatter(x, y, view)
///
/// Merging stops at a change of dtype, at a write to one of the tensors involved, and at a depth of `max_view_steps`.
/// The first equation does not apply to `as_strided`.
std::optional<Scatter> merged_scatter_of(Node node, const StorageAnalysis& storage);

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/passes/reinplace/scatters_impl.hpp"
#endif
