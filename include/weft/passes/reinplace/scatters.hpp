// One description of "base, with the elements of a view replaced by source", however a graph spells it: as one of the
// four scatters, as a functional `copy`, as core ATen's `where(arange(n) == i, source, base)`, or as a nest of these.
#pragma once

#include <optional>
#include <vector>

#include "weft/analysis/pieces.hpp"
#include "weft/analysis/storage.hpp"

namespace weft::inline v1::pass_helpers {

/// A call of a view op, without the tensor that it views.
struct ViewStep {
  const OpDef* op = nullptr;
  std::vector<Arg> args{};

  CallArgs on(Value base) const;

  /// None if the call is wrong, or if its layout is not known.
  std::optional<TensorMeta> meta_on(Value base) const;
};

struct Scatter {
  Value base;
  /// It is broadcast and cast, as by `copy_`.
  Value source;
  /// From the base to the `region`.
  std::vector<ViewStep> views{};
  /// Within the base's storage.
  TensorMeta region{};
  /// Among the node's operands.
  std::size_t base_operand = 0;
  /// The nodes that it stands for, and how many of those are functional `copy`s inside another.
  std::size_t depth = 1, inner_copies = 0;
};

}  // namespace weft::inline v1::pass_helpers

namespace weft::inline v1::pass_helpers {

/// Whether the node may be the `eq` or the `where` of a `select_scatter` in core ATen.
bool may_be_masked_scatter(Node node);

/// None unless the node is a scatter into a tensor with a layout.
std::optional<Scatter> scatter_of(Node node, const StorageAnalysis& storage);

/// The same, with the scatters that only feed it merged in:
///
///     scatter(x, scatter(view(x), y, inner), view) = scatter(x, y, inner ∘ view)
///     scatter(x, copy(old, y), view)               = scatter(x, y, view)
std::optional<Scatter> merged_scatter_of(Node node, const StorageAnalysis& storage);

}  // namespace weft::inline v1::pass_helpers

#ifndef WEFT_COMPILED
#include "weft/detail/passes/reinplace/scatters_impl.hpp"
#endif
